// Writes down where a process crashed. It is native, since a thread that crashes can't be asked to take Python's lock.
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>

#include <initializer_list>

namespace {

int report;
struct sigaction earlier[NSIG];
char own_stack[1 << 16];  // the crash may be an overflow of the usual one

// One line for the address that was touched, then one for each frame: an offset and a file.
void on_crash(int number, siginfo_t* info, void*) {
    dprintf(report, "%lx\n", reinterpret_cast<unsigned long>(info->si_addr));
    void* frames[64];
    const int count = backtrace(frames, 64);
    // The first two are this function and the return from it. After the third, each points behind its call.
    for (int at = 2; at < count; at++) {
        Dl_info place;
        if (!dladdr(frames[at], &place)) continue;
        const long offset = static_cast<char*>(frames[at]) - static_cast<char*>(place.dli_fbase);
        dprintf(report, "%lx %s\n", offset - (at > 2), place.dli_fname);
    }
    sigaction(number, &earlier[number], nullptr);
    raise(number);
}

}  // namespace

extern "C" void agent_env_report_crashes(int fd) {
    report = fd;
    void* frame;
    backtrace(&frame, 1);  // its first call loads a library, which a handler must not do
    const stack_t stack = {own_stack, 0, sizeof own_stack};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_sigaction = on_crash;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigaction(number, &action, &earlier[number]);
}
