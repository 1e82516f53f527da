#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include <memory>

#include "binding.h"

namespace agent_env {

#define AGENT_ENV_DEFINE(T)                                \
    bool from_python(Object* given, T& value) {            \
        py::detail::make_caster<T> caster;                 \
        if (!caster.load(given, true)) return false;       \
        value = py::detail::cast_op<T&&>(std::move(caster)); \
        return true;                                       \
    }                                                      \
    Object* to_python(const T& value) { return py::cast(value).release().ptr(); }
AGENT_ENV_BOUND_TYPES(AGENT_ENV_DEFINE)

Object* none() { Py_RETURN_NONE; }

bool is_none(Object* given) { return given == Py_None; }

Object* make_python_tuple(std::initializer_list<Object*> stolen) {
    Object* tuple = PyTuple_New(stolen.size());
    Py_ssize_t index = 0;
    for (Object* item : stolen) PyTuple_SET_ITEM(tuple, index++, item);
    return tuple;
}

struct Mismatch {
    std::string reason;
};

void wrong_argument(size_t index, Object* given) {
    throw Mismatch{c10::str("argument ", index + 1, " can't be a ", Py_TYPE(given)->tp_name)};
}

// Lives as long as the process, like the library that it points into.
struct Function {
    PyMethodDef method;
    Object* (*run)(void (*)(), Object* const*);
    void (*erased)();
    size_t arity;
    std::vector<Keyword> keywords;
    Function* next_overload = nullptr;

    Object* call(Object* const* given, size_t count, Object* names) const {
        if (count == arity && !names) return run(erased, given);
        const Mismatch wrong_count{c10::str("it takes ", arity, " arguments, and got ", count, " by position")};
        if (count > arity || keywords.size() != arity) throw wrong_count;
        std::vector<Object*> ordered(given, given + count);
        const Py_ssize_t named = names ? PyTuple_GET_SIZE(names) : 0;
        Py_ssize_t used = 0;
        for (size_t index = count; index < arity; ++index) {
            Object* value = keywords[index].fallback;
            for (Py_ssize_t at = 0; at < named; ++at) {
                if (PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(names, at), keywords[index].name)) continue;
                value = given[count + at];
                ++used;
            }
            if (!value) throw Mismatch{c10::str(keywords[index].name, " is missing")};
            ordered.push_back(value);
        }
        if (used != named) throw Mismatch{"a keyword is unknown or repeats an argument"};
        return run(erased, ordered.data());
    }
};

static Object* dispatch(Object* capsule, Object* const* given, Py_ssize_t count, Object* names) {
    HANDLE_TH_ERRORS
    for (auto* function = static_cast<Function*>(PyCapsule_GetPointer(capsule, nullptr));;) {
        try {
            return function->call(given, count, names);
        } catch (const Mismatch& mismatch) {
            if (!function->next_overload)
                return PyErr_Format(PyExc_TypeError, "%s(): incompatible function arguments: %s",
                                    function->method.ml_name, mismatch.reason.c_str());
            function = function->next_overload;
        }
    }
    END_HANDLE_TH_ERRORS
}

void annotate(Function* function, const Keyword& keyword) { function->keywords.push_back(keyword); }

Function* Module::add(const char* name, Object* (*run)(void (*)(), Object* const*), void (*erased)(), size_t arity) {
    const auto entry = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(dispatch));
    auto* added = new Function{{strdup(name), entry, METH_FASTCALL | METH_KEYWORDS, nullptr}, run, erased, arity, {}};
    if (Object* earlier = PyDict_GetItemString(PyModule_GetDict(module), name); earlier && PyCFunction_Check(earlier)) {
        auto* last = static_cast<Function*>(PyCapsule_GetPointer(PyCFunction_GetSelf(earlier), nullptr));
        while (last->next_overload) last = last->next_overload;
        last->next_overload = added;
    } else {
        PyModule_AddObject(module, name, PyCFunction_New(&added->method, PyCapsule_New(added, nullptr, nullptr)));
    }
    return added;
}

Object* create_module(const char* name, void (*define)(Module&)) {
    HANDLE_TH_ERRORS
    Module created{PyModule_Create((new PyModuleDef{PyModuleDef_HEAD_INIT, name, nullptr, -1}))};
    define(created);
    return created.module;
    END_HANDLE_TH_ERRORS
}

}  // namespace agent_env
