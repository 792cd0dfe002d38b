// Helpers for passing values between Python and C++. Everything here must be called with the GIL held.
//
// An exported function takes its inputs from an Arguments, which borrows Python's buffers for the length of the call.
// The function writes its results to Bytes objects, usually inside without_gil(). Then to_view() or to_rows() passes
// ownership of that memory to Python.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <deque>
#include <exception>

#include "buffers.h"

// Thrown after a Python API call has failed and set the Python exception.
struct PythonError {};

// Owns one reference to a Python object. The constructor throws PythonError if given null, so wrapping the result of a
// Python API call in an Object also checks that call for failure.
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

// Takes a new reference to an object, so the caller's own reference is unaffected.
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

// Calls visit(item) for each item of a Python iterable. The item is borrowed, and valid only during that call.
template <class Visit>
void for_each(PyObject* iterable, Visit visit) {
    Object iterator(PyObject_GetIter(iterable));
    while (PyObject* item = PyIter_Next(iterator.get())) visit(Object(item).get());
    if (PyErr_Occurred()) throw PythonError();
}

// The arguments of one call from Python. Python owns the memory behind every Span, Ints and Rows returned here. This
// object holds a buffer view or a reference for each of them, so they stay valid until it is destroyed, even while the
// GIL is released.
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

using Release = void (*)(char* data, size_t size);

// A Python object that owns some memory, and exposes it through the buffer protocol. It calls `release` when the last
// view of it has gone.
struct Block {
    PyObject_HEAD
    char* data;
    size_t size;
    Release release;
};

// Returns a Block that has no memory yet. The caller sets `data` and `size`.
Object new_block(Release release);

// These wrap a result as a memoryview or a Python Rows without copying. Ownership of the memory passes to the Python
// object, and the Bytes is left empty.
Object to_view(Bytes& bytes, const char* format = nullptr);
Object to_rows(RowWriter& rows);
Object to_rows(Bytes& data, size_t width);

// Constructs the class `name` of tfrtool.kernel.values. Takes over the reference to the tuple of arguments.
Object make(const char* name, PyObject* owned_arguments);

// Runs work() with the GIL released, so work() must not touch Python objects. If work() throws, the exception is
// rethrown once the GIL is held again.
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

// Runs an exported function, and converts any C++ exception to a Python exception.
PyObject* call(Object (*function)(Arguments&), PyObject* tuple);

// Makes an entry of a method table. Each exported function is documented by the Python function of the same name in
// tfrtool/kernel/reference/.
#define EXPORT(name) {#name, [](PyObject*, PyObject* tuple) { return call(name, tuple); }, METH_VARARGS, nullptr}
