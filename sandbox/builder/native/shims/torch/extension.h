// Found before torch's own header of this name. What it leaves out is an unknown name, which selects the stock build.
#pragma once
#include <torch/cuda.h>

#include <math.h>
#include <stdlib.h>

namespace pybind11 {
using arg = agent_env::Keyword;
using module = agent_env::Module;
using module_ = agent_env::Module;
inline std::nullopt_t none() { return std::nullopt; }
}  // namespace pybind11
namespace py = pybind11;

#define AGENT_ENV_MODULE(name, variable)                                           \
    static void agent_env_define_##name(agent_env::Module&);                       \
    extern "C" __attribute__((visibility("default"))) _object* PyInit_##name() {   \
        return agent_env::create_module(#name, agent_env_define_##name);           \
    }                                                                              \
    void agent_env_define_##name(agent_env::Module& variable)
#define PYBIND11_MODULE(name, variable) AGENT_ENV_MODULE(name, variable)
