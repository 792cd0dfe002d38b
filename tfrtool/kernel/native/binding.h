// The border with Python. Everything here needs the GIL.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <deque>
#include <exception>

#include "buffers.h"

// Thrown when a Python exception is already set.
struct PythonError {};

// An owned reference. Making one from null throws, so every API call is checked by wrapping it.
class Object {
   public:
    Object() = default;
    explicit Object(PyObject* owned) : object_(owned) {
        if (!owned) throw PythonError();
    }
    Object(Object&& other) noexcept : object_(other.release()) {}
    Object& operator=(Object&& other) noexcept { return std::swap(object_, other.object_), *this; }
    ~Object() { Py_XDECREF(object_); }
    PyObject* get() const { return object_; }
    PyObject* release() { return std::exchange(object_, nullptr); }

   private:
    PyObject* object_ = nullptr;
};

inline void check(int status) {
    if (status < 0) throw PythonError();
}
inline Object borrow(PyObject* object) { return Object(Py_XNewRef(object)); }
inline Object attribute(PyObject* of, const char* name) { return Object(PyObject_GetAttrString(of, name)); }
inline Object text(Span utf8) { return Object(PyUnicode_FromStringAndSize(utf8.data(), utf8.size())); }
inline Object new_list() { return Object(PyList_New(0)); }
inline void append(const Object& list, const Object& item) { check(PyList_Append(list.get(), item.get())); }

inline i64 integer(PyObject* number) {
    i64 value = PyLong_AsLongLong(number);
    if (value == -1 && PyErr_Occurred()) throw PythonError();
    return value;
}

template <class Visit>
void for_each(PyObject* iterable, Visit visit) {
    Object iterator(PyObject_GetIter(iterable));
    while (PyObject* item = PyIter_Next(iterator.get())) visit(Object(item).get());
    if (PyErr_Occurred()) throw PythonError();
}

// A call's arguments. Every span that it gives out stays valid until the call returns.
class Arguments {
   public:
    explicit Arguments(PyObject* tuple) : tuple_(tuple) {}
    ~Arguments() {
        for (Py_buffer& view : views_) PyBuffer_Release(&view);
    }
    template <class... Targets>
    void parse(const char* format, Targets... targets) {
        if (!PyArg_ParseTuple(tuple_, format, targets...)) throw PythonError();
    }
    Span bytes(PyObject* buffer);
    Span utf8(PyObject* string);
    Ints ints(PyObject* buffer) { return {bytes(buffer)}; }
    Rows rows(PyObject* rows);

   private:
    PyObject* tuple_;
    std::deque<Py_buffer> views_;
    std::vector<Object> strings_;
};

// These take over the memory, without a copy.
Object to_view(Bytes& bytes, const char* format = nullptr);
Object to_rows(RowWriter& rows);
Object to_rows(Bytes& data, size_t width);

// Calls a class of tfrtool.kernel.values with a tuple of arguments.
Object make(const char* name, PyObject* owned_arguments);

template <class Work>
void without_gil(Work work) {
    std::exception_ptr failure;
    PyThreadState* state = PyEval_SaveThread();
    try {
        work();
    } catch (...) {
        failure = std::current_exception();
    }
    PyEval_RestoreThread(state);
    if (failure) std::rethrow_exception(failure);
}

PyObject* call(Object (*function)(Arguments&), PyObject* tuple);

// One line of a method table. The twin's function of the same name documents each.
#define EXPORT(name) {#name, [](PyObject*, PyObject* tuple) { return call(name, tuple); }, METH_VARARGS, nullptr}
