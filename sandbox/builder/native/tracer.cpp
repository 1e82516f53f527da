// Records the PyTorch operators and the GPU's kernels of a traced round, in memory that the supervisor reads.
// No Python code takes part, so a submission that patches its runner can't change the record. It can only cut it short,
// and the times in the header show that.
#define NDEBUG  // as torch is built: the layout of RecordFunction depends on it
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <Python.h>
#include <dlfcn.h>
#include <elf.h>
#include <execinfo.h>
#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <sstream>

#include "cupti_abi.h"

namespace {

// As in attribution/trace.py. Lines of text follow it.
struct Header {
    int64_t round, started_round, started_ns, stopped_ns, cpu_ns, lost, text_bytes;
};

struct Operator {
    std::string name;
    const void* python_frame;
    uintptr_t stack;
    int64_t start_ns = 0, end_ns = 0, cpu_ns = 0, bytes = 0;
    bool on_gpu = false, called_python = false;
};

struct DeviceWork {
    std::string name;  // of a kernel; copies and fills have none
    uint64_t start_ns, end_ns;
    uint32_t correlation;
};

struct Tracer {
    std::mutex mutex;
    Header* header = nullptr;
    size_t capacity = 0;
    std::set<std::string> opaque;
    at::CallbackHandle callback = 0;
    std::map<std::string, bool> transparent;
    std::vector<Operator> operators;
    void* subscriber = nullptr;
    std::map<std::string, std::set<uintptr_t>> loaders;  // by kernel: the code that had the driver load it
    std::map<uint32_t, int64_t> operator_of;             // by correlation
    std::set<uint32_t> launches;
    std::vector<DeviceWork> work;
    bool on_gpu = false, sees_modules = false, captured = false;
};

Tracer& tracer = *new Tracer;

struct Running {
    int64_t round = 0, index = -1;
};
thread_local Running running;

int64_t now_ns(clockid_t clock = CLOCK_MONOTONIC) {
    timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

const void* python_frame() {
    const PyThreadState* thread = PyGILState_GetThisThreadState();
#if PY_VERSION_HEX >= 0x030D0000
    return thread ? thread->current_frame : nullptr;
#else
    return thread ? thread->cframe->current_frame : nullptr;
#endif
}

// The operator that this thread is in. One that has called back into Python no longer stands for what runs inside it.
int64_t current_operator() {
    if (running.index < 0 || running.round != tracer.header->started_round) return -1;
    Operator& current = tracer.operators[running.index];
    current.called_python |= current.python_frame != python_frame();
    return current.called_python ? -1 : running.index;
}

// Custom operators, views and those that only call other operators do no library work themselves.
bool is_transparent(const at::RecordFunction& call) {
    // Only the dispatcher's calls have a schema. Any code can open a range, under any name.
    if (!call.operator_name()) return true;
    const std::string name = call.name();
    const auto [known, is_new] = tracer.transparent.try_emplace(name + "." + call.overload_name(), true);
    if (is_new && name.rfind("aten::", 0) == 0) {
        if (const auto found = c10::Dispatcher::singleton().findSchema({name, call.overload_name()})) {
            const auto& returns = found->schema().returns();
            const bool is_view = !returns.empty() && returns[0].alias_info() && !returns[0].alias_info()->isWrite();
            const bool is_composite = found->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd);
            known->second = (is_view || is_composite) && !tracer.opaque.count(name.substr(6));
        }
    }
    return known->second;
}

void count_tensors(const c10::IValue& value, Operator& into) {
    if (value.isList()) {
        for (const auto& each : value.toListRef()) count_tensors(each, into);
    } else if (value.isTensor() && value.toTensor().defined()) {
        const auto* tensor = value.toTensor().unsafeGetTensorImpl();
        into.bytes += tensor->numel() * static_cast<int64_t>(tensor->dtype().itemsize());
        into.on_gpu |= tensor->is_cuda();
    }
}

struct Entered : at::ObserverContext {
    Running outer, own;
};

std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& call) {
    std::lock_guard guard(tracer.mutex);
    if (!tracer.callback || current_operator() >= 0 || is_transparent(call)) return nullptr;
    auto entered = std::make_unique<Entered>();
    entered->outer = running;
    entered->own = running = {tracer.header->started_round, static_cast<int64_t>(tracer.operators.size())};
    Operator& added = tracer.operators.emplace_back(
        Operator{call.name() + 6, python_frame(), reinterpret_cast<uintptr_t>(__builtin_frame_address(0))});
    for (const auto& input : call.inputs()) count_tensors(input, added);
    added.start_ns = now_ns();
    added.cpu_ns = now_ns(CLOCK_THREAD_CPUTIME_ID);
    return entered;
}

void leave(const at::RecordFunction& call, at::ObserverContext* context) {
    const auto* entered = static_cast<Entered*>(context);
    if (!entered) return;
    const int64_t cpu_ns = now_ns(CLOCK_THREAD_CPUTIME_ID);
    std::lock_guard guard(tracer.mutex);
    running = entered->outer;
    if (entered->own.round != tracer.header->started_round) return;
    Operator& ended = tracer.operators[entered->own.index];
    ended.cpu_ns = cpu_ns - ended.cpu_ns;
    ended.end_ns = now_ns();
    for (const auto& output : call.outputs()) count_tensors(output, ended);
}

template <class... Arguments>
bool cupti_does(const char* function, Arguments... arguments) {
    const auto found = reinterpret_cast<int (*)(Arguments...)>(dlsym(RTLD_DEFAULT, function));
    return found && found(arguments...) == 0;
}

uintptr_t caller_of_the_driver() {
    void* frames[64];
    const int count = backtrace(frames, 64);
    Dl_info self, frame;
    dladdr(reinterpret_cast<void*>(&caller_of_the_driver), &self);
    for (int at = 0; at < count; at++) {
        const bool is_named = dladdr(frames[at], &frame);
        const bool passes_on = is_named && (frame.dli_fbase == self.dli_fbase || strstr(frame.dli_fname, "libcupti.so") ||
                                            strstr(frame.dli_fname, "libcuda.so") || strstr(frame.dli_fname, "libcudart.so"));
        if (!passes_on) return reinterpret_cast<uintptr_t>(frames[at]);
    }
    return 0;
}

// The driver loads a module when one of its kernels is first used, so whoever asks is the binary that holds the kernel.
void note_module(const cupti::Module& module) {
    if (!module.cubin || module.cubin_bytes < sizeof(Elf64_Ehdr) || memcmp(module.cubin, ELFMAG, SELFMAG)) return;
    const uintptr_t loader = caller_of_the_driver();
    const auto* file = reinterpret_cast<const Elf64_Ehdr*>(module.cubin);
    const auto* sections = reinterpret_cast<const Elf64_Shdr*>(module.cubin + file->e_shoff);
    std::lock_guard guard(tracer.mutex);
    for (int at = 0; at < file->e_shnum; at++) {
        if (sections[at].sh_type != SHT_SYMTAB) continue;
        const auto* symbols = reinterpret_cast<const Elf64_Sym*>(module.cubin + sections[at].sh_offset);
        const char* names = module.cubin + sections[sections[at].sh_link].sh_offset;
        for (size_t each = 0; each < sections[at].sh_size / sizeof(Elf64_Sym); each++) {
            if (ELF64_ST_TYPE(symbols[each].st_info) == STT_FUNC) tracer.loaders[names + symbols[each].st_name].insert(loader);
        }
    }
}

void note_call(const cupti::ApiCall& call) {
    if (call.site != cupti::kApiExit || *call.status) return;
    const std::string_view function = call.function;
    std::lock_guard guard(tracer.mutex);
    if (const int64_t inside = current_operator(); inside >= 0) tracer.operator_of[call.correlation] = inside;
    const bool is_launch = function.rfind("cuLaunch", 0) == 0 && function.find("Kernel") != function.npos;
    if (is_launch || function.rfind("cuGraphLaunch", 0) == 0) tracer.launches.insert(call.correlation);
    // What is launched into a graph doesn't run then.
    tracer.captured |= function.rfind("cuStreamBeginCapture", 0) == 0;
}

void on_callback(void*, cupti::Domain domain, uint32_t, const void* data) {
    if (domain == cupti::kResource) note_module(*static_cast<const cupti::Resource*>(data)->module);
    if (domain == cupti::kDriverApi) note_call(*static_cast<const cupti::ApiCall*>(data));
}

void give_buffer(uint8_t** buffer, size_t* bytes, size_t* most_records) {
    *bytes = 1 << 20;
    *buffer = static_cast<uint8_t*>(malloc(*bytes));
    *most_records = 0;
}

void take_buffer(void*, uint32_t, uint8_t* buffer, size_t, size_t bytes) {
    std::vector<DeviceWork> taken;
    for (cupti::Activity* record = nullptr; cupti_does("cuptiActivityGetNextRecord", buffer, bytes, &record);) {
        if (record->kind == cupti::kConcurrentKernel) {
            taken.push_back({record->kernel_name ? record->kernel_name : "?", record->start, record->end, record->kernel_correlation});
        } else if (record->kind == cupti::kMemcpy || record->kind == cupti::kMemset) {
            taken.push_back({"", record->start, record->end, record->copy_correlation});
        }
    }
    free(buffer);
    std::lock_guard guard(tracer.mutex);
    tracer.work.insert(tracer.work.end(), taken.begin(), taken.end());
}

bool switch_gpu_tracing(bool on) {
    bool works = !on || cupti_does("cuptiActivityRegisterCallbacks", &give_buffer, &take_buffer);
    works &= cupti_does("cuptiEnableDomain", uint32_t{on}, tracer.subscriber, cupti::kDriverApi);
    for (const auto kind : {cupti::kConcurrentKernel, cupti::kMemcpy, cupti::kMemset}) {
        works &= cupti_does(on ? "cuptiActivityEnable" : "cuptiActivityDisable", kind);
    }
    return works;
}

// A name is the submission's own text, and must stay one word of one line.
std::string word(std::string name) {
    for (char& each : name) each = each > ' ' && each <= '~' ? each : '?';
    return name.empty() ? "-" : name.substr(0, 400);
}

std::string lines() {
    std::ostringstream text;
    for (const Operator& each : tracer.operators) {
        const bool is_whole = each.end_ns && !each.called_python;
        text << "operator " << word(each.name) << ' ' << each.start_ns << ' ' << each.end_ns << ' ' << each.cpu_ns << ' '
             << each.bytes << ' ' << each.stack << ' ' << each.on_gpu << ' ' << is_whole << '\n';
    }
    for (const DeviceWork& each : tracer.work) {
        const auto inside = tracer.operator_of.find(each.correlation);
        text << "device " << word(each.name) << ' ' << each.start_ns << ' ' << each.end_ns << ' '
             << (inside == tracer.operator_of.end() ? -1 : inside->second);
        for (const uintptr_t loader : tracer.loaders[each.name]) text << ' ' << loader;
        text << '\n';
        tracer.launches.erase(each.correlation);
        tracer.header->lost += each.end_ns < each.start_ns || !each.end_ns;
    }
    return text.str();
}

}  // namespace

extern "C" {

// Before any of the submission's kernels is loaded. It works once, so the submission can't open it again on memory of its
// own. Nothing is slowed until a round is traced. `opaque` names operators, between spaces.
void agent_env_open_tracer(int fd, size_t bytes, const char* opaque, bool on_gpu) {
    if (tracer.header) return;
    tracer.header = static_cast<Header*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    tracer.capacity = bytes - sizeof(Header);
    std::istringstream names(opaque);
    for (std::string name; names >> name;) tracer.opaque.insert(name);
    tracer.on_gpu = on_gpu;
    tracer.sees_modules = on_gpu && cupti_does("cuptiSubscribe", &tracer.subscriber, &on_callback, nullptr) &&
                          cupti_does("cuptiEnableCallback", uint32_t{1}, tracer.subscriber, cupti::kResource, cupti::kModuleLoaded);
}

// Once for each round that the supervisor announces.
void agent_env_start_tracing() {
    Header& header = *tracer.header;
    if (tracer.callback || header.started_round == header.round) return;
    header.lost = tracer.on_gpu && !(tracer.sees_modules && switch_gpu_tracing(true));
    std::lock_guard guard(tracer.mutex);
    tracer.operators.clear();
    tracer.operator_of.clear();
    tracer.launches.clear();
    tracer.work.clear();
    tracer.captured = false;
    header.started_round = header.round;
    tracer.callback = at::addGlobalCallback(
        at::RecordFunctionCallback(enter, leave).needsInputs(true).needsOutputs(true).scopes({at::RecordScope::FUNCTION}));
    header.cpu_ns = now_ns(CLOCK_PROCESS_CPUTIME_ID);
    header.started_ns = now_ns();
}

void agent_env_stop_tracing() {
    Header& header = *tracer.header;
    if (!tracer.callback) return;
    header.stopped_ns = now_ns();
    header.cpu_ns = now_ns(CLOCK_PROCESS_CPUTIME_ID) - header.cpu_ns;
    if (tracer.sees_modules) header.lost += !cupti_does("cuptiActivityFlushAll", cupti::kFlushForced) + !switch_gpu_tracing(false);
    std::lock_guard guard(tracer.mutex);
    header.lost += !at::hasGlobalCallbacks();
    at::removeCallback(std::exchange(tracer.callback, 0));
    const std::string text = lines();
    header.lost += (tracer.captured ? 0 : tracer.launches.size()) + (text.size() > tracer.capacity);
    header.text_bytes = text.size() > tracer.capacity ? 0 : text.size();
    memcpy(tracer.header + 1, text.data(), header.text_bytes);
}
}
