// The little of CUPTI's interface that the tracer uses. Toolkits keep its headers in different places or leave them out,
// and its records only ever grow at their ends.
#pragma once
#include <cstddef>
#include <cstdint>

namespace cupti {

enum ActivityKind : uint32_t { kMemcpy = 1, kMemset = 2, kConcurrentKernel = 10 };
enum Domain : uint32_t { kDriverApi = 1, kResource = 3 };
constexpr uint32_t kModuleLoaded = 6, kApiExit = 1, kFlushForced = 1;

struct Activity {
    ActivityKind kind;
    char unused_[12];
    uint64_t start, end;
    char unused_2_[12];
    uint32_t copy_correlation;
    char unused_3_[44];
    uint32_t kernel_correlation;
    char unused_4_[8];
    const char* kernel_name;
};

struct ApiCall {
    uint32_t site;
    const char* function;
    const void* parameters;
    const int* status;
    char unused_[32];
    uint32_t correlation;
};

struct Module {
    uint32_t id;
    size_t cubin_bytes;
    const char* cubin;
};

struct Resource {
    void *context, *handle;
    const Module* module;
};

}  // namespace cupti
