// Defines the Python extension module, and implements the conversions that binding.h declares.
#include "binding.h"
#include "crc32c.h"

extern PyMethodDef fetch_functions[];
extern PyMethodDef frame_functions[], row_functions[], fingerprint_functions[], feature_stats_functions[],
    decode_functions[], encode_functions[], explode_functions[], json_functions[], csv_functions[], dict_functions[],
    pack_functions[], counting_functions[], spread_functions[], compare_functions[], ngram_functions[],
    array_functions[], resize_functions[], jpeg_functions[], message_functions[];

namespace {

PyObject* values_module;
PyObject* block_type;

int lend_block(PyObject* self, Py_buffer* view, int flags) {
    Block* block = reinterpret_cast<Block*>(self);
    return PyBuffer_FillInfo(view, self, block->data, Py_ssize_t(block->size), 0, flags);
}

void free_block(PyObject* self) {
    Block* block = reinterpret_cast<Block*>(self);
    if (block->data) block->release(block->data, block->size);
    PyObject_Free(self);
    Py_DECREF(block_type);
}

PyType_Slot block_slots[] = {
    {Py_bf_getbuffer, reinterpret_cast<void*>(lend_block)},
    {Py_tp_dealloc, reinterpret_cast<void*>(free_block)},
    {},
};
PyType_Spec block_spec = {"tfrtool.kernel._native.Block", sizeof(Block), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, block_slots};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", nullptr, -1, nullptr, nullptr, nullptr, nullptr, nullptr};

}  // namespace

Span Arguments::bytes(PyObject* buffer) {
    Py_buffer& view = views_.emplace_back();
    check(PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE));
    return {static_cast<const char*>(view.buf), size_t(view.len)};
}

Span Arguments::utf8(PyObject* string) {
    Py_ssize_t size;
    const char* data = PyUnicode_AsUTF8AndSize(string, &size);
    if (!data) throw PythonError();
    strings_.push_back(borrow(string));
    return {data, size_t(size)};
}

Rows Arguments::rows(PyObject* object) {
    Rows rows;
    rows.data = bytes(attribute(object, "data").get());
    rows.width = integer(attribute(object, "width").get());
    if (rows.width) {
        rows.count = rows.data.size() / rows.width;
    } else {
        rows.offsets = ints(attribute(object, "offsets").get());
        require(rows.offsets.size(), "offsets are empty");
        rows.count = rows.offsets.size() - 1;
    }
    return rows;
}

Object new_block(Release release) {
    Object owner(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(block_type), 0));
    reinterpret_cast<Block*>(owner.get())->release = release;
    return owner;
}

Object to_view(Bytes& bytes, const char* format) {
    if (!bytes.data()) bytes.room(1);  // Even an empty Python buffer needs a non-null address.
    Object owner = new_block([](char* data, size_t) { std::free(data); });
    Block* block = reinterpret_cast<Block*>(owner.get());
    block->size = bytes.size();
    block->data = bytes.release();
    Object view(PyMemoryView_FromObject(owner.get()));
    return format ? Object(PyObject_CallMethod(view.get(), "cast", "s", format)) : std::move(view);
}

Object to_rows(RowWriter& rows) {
    return make("Rows", PyTuple_Pack(2, to_view(rows.data).get(), to_view(rows.offsets).get()));
}

Object to_rows(Bytes& data, size_t width) {
    return make("Rows", Py_BuildValue("On", to_view(data).get(), Py_ssize_t(width)));
}

Object make(const char* name, PyObject* owned_arguments) {
    Object arguments(owned_arguments);
    return Object(PyObject_CallObject(attribute(values_module, name).get(), arguments.get()));
}

PyObject* call(Object (*function)(Arguments&), PyObject* tuple) {
    try {
        try {
            Arguments arguments(tuple);
            return function(arguments).release();
        } catch (const KernelError& r) {
            Object error = make("KernelError", Py_BuildValue("snOL", r.reason, Py_ssize_t(r.row), text(r.name).get(),
                                                         static_cast<long long>(r.other)));
            PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error.get())), error.get());
        }
    } catch (const PythonError&) {
    } catch (const std::bad_alloc&) {
        PyErr_NoMemory();
    } catch (const std::exception& error) {
        PyErr_SetString(PyExc_ValueError, error.what());
    }
    return nullptr;
}

PyMODINIT_FUNC PyInit__native() {
    try {
        values_module = Object(PyImport_ImportModule("tfrtool.kernel.values")).release();
        block_type = Object(PyType_FromSpec(&block_spec)).release();
        Object module(PyModule_Create(&definition));
#ifdef Py_GIL_DISABLED
        // The kernel's only global state is set in this function, so it needs no lock. Without this declaration, a
        // free-threaded Python would turn the GIL back on.
        check(PyUnstable_Module_SetGIL(module.get(), Py_MOD_GIL_NOT_USED));
#endif
        for (PyMethodDef* table : {fetch_functions,
                                   frame_functions, row_functions, fingerprint_functions, feature_stats_functions,
                                   decode_functions, encode_functions, explode_functions, json_functions, csv_functions,
                                   dict_functions, pack_functions, counting_functions, spread_functions,
                                   compare_functions, ngram_functions, array_functions, resize_functions,
                                   jpeg_functions, message_functions})
            check(PyModule_AddFunctions(module.get(), table));
        std::string description = std::string("native, CRC32C by ") + choose_crc32c();
        check(PyModule_AddStringConstant(module.get(), "DESCRIPTION", description.c_str()));
        return module.release();
    } catch (const PythonError&) {
        return nullptr;
    }
}
