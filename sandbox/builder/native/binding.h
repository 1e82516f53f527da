// Binds C++ functions to Python without pybind11's headers. The conversions are still pybind11's and torch's own,
// compiled once in binding.cpp. A type that is not listed here fails to compile, which selects the stock build.
#pragma once
#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

struct _object;

#define AGENT_ENV_BOUND_TYPES(X)                                                                                     \
    X(bool) X(short) X(int) X(long) X(long long) X(unsigned) X(unsigned long) X(unsigned long long) X(float)         \
    X(double) X(std::string) X(at::Tensor) X(at::ScalarType) X(at::Device) X(std::vector<int>) X(std::vector<long>)  \
    X(std::vector<float>) X(std::vector<double>) X(std::vector<at::Tensor>)

namespace agent_env {

using Object = _object;

template <class T> bool from_python(Object*, T&) = delete;
template <class T> Object* to_python(const T&) = delete;
#define AGENT_ENV_DECLARE(T) bool from_python(Object*, T&); Object* to_python(const T&);
AGENT_ENV_BOUND_TYPES(AGENT_ENV_DECLARE)
#undef AGENT_ENV_DECLARE

Object* none();
bool is_none(Object*);
Object* make_python_tuple(std::initializer_list<Object*> stolen);
[[noreturn]] void wrong_argument(size_t index, Object* given);

inline Object* to_python(const std::nullopt_t&) { return none(); }
inline Object* to_python(const std::nullptr_t&) { return none(); }
template <class T> Object* to_python(const std::optional<T>& value) { return value ? to_python(*value) : none(); }
template <class... T> Object* to_python(const std::tuple<T...>& values) {
    return std::apply([](const T&... each) { return make_python_tuple({to_python(each)...}); }, values);
}
template <class A, class B> Object* to_python(const std::pair<A, B>& values) {
    return make_python_tuple({to_python(values.first), to_python(values.second)});
}

template <class T> bool from_python(Object* given, std::optional<T>& value) {
    return is_none(given) || from_python(given, value.emplace());
}

template <class T> struct Storage { using type = T; };
template <> struct Storage<at::IntArrayRef> { using type = std::vector<long>; };

template <size_t Index, class Parameter> struct Argument {
    typename Storage<std::decay_t<Parameter>>::type value{};
    explicit Argument(Object* const* given) {
        if (!from_python(given[Index], value)) wrong_argument(Index, given[Index]);
    }
};

template <class Indices, class Result, class... Parameters> struct Call;
template <size_t... Index, class Result, class... Parameters>
struct Call<std::index_sequence<Index...>, Result, Parameters...> : Argument<Index, Parameters>... {
    explicit Call(Object* const* given) : Argument<Index, Parameters>(given)... {}

    static Object* run(void (*erased)(), Object* const* given) {
        Call call(given);
        auto function = reinterpret_cast<Result (*)(Parameters...)>(erased);
        if constexpr (std::is_void_v<Result>) {
            function(call.Argument<Index, Parameters>::value...);
            return none();
        } else {
            return to_python(function(call.Argument<Index, Parameters>::value...));
        }
    }
};

// Stands in for pybind11::arg.
struct Keyword {
    const char* name;
    Object* fallback = nullptr;
    explicit Keyword(const char* name) : name(name) {}
    template <class T> Keyword& operator=(const T& value) {
        fallback = to_python(value);
        return *this;
    }
};

struct Function;
void annotate(Function*, const Keyword&);
inline void annotate(Function*, const char* /* docstring */) {}

// Stands in for pybind11::module_.
struct Module {
    Object* module;
    const char* docstring = nullptr;

    const char*& doc() { return docstring; }

    template <class Result, class... Parameters, class... Extras>
    Module& def(const char* name, Result (*function)(Parameters...), const Extras&... extras) {
        using Bound = Call<std::index_sequence_for<Parameters...>, Result, Parameters...>;
        [[maybe_unused]] Function* added =
            add(name, &Bound::run, reinterpret_cast<void (*)()>(function), sizeof...(Parameters));
        (annotate(added, extras), ...);
        return *this;
    }

    template <class Lambda, class = std::enable_if_t<std::is_class_v<Lambda>>, class... Extras>
    Module& def(const char* name, Lambda lambda, const Extras&... extras) {
        return def(name, +lambda, extras...);
    }

    Function* add(const char* name, Object* (*run)(void (*)(), Object* const*), void (*erased)(), size_t arity);
};

Object* create_module(const char* name, void (*define)(Module&));

}  // namespace agent_env
