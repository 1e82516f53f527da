// Lets a runner allocate tensors in the arena's heap, so that outputs reach the judge without a copy.
#include <c10/core/CPUAllocator.h>

#include <mutex>
#include <unordered_map>
#include <vector>

namespace {

constexpr size_t kAlignment = 512;

// A model asks for the same few sizes on every call, so a freed block is only reused for its own size.
class Heap {
  public:
    void open(char* start, size_t bytes) {
        next_ = start;
        end_ = start + bytes;
    }

    void* take(size_t bytes) {
        bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;
        std::lock_guard guard(mutex_);
        if (auto& freed = freed_[bytes]; !freed.empty()) {
            void* block = freed.back();
            freed.pop_back();
            return block;
        }
        if (bytes > static_cast<size_t>(end_ - next_)) return nullptr;
        void* block = next_;
        next_ += bytes;
        sizes_[block] = bytes;
        return block;
    }

    bool give_back(void* block) {
        std::lock_guard guard(mutex_);
        const auto found = sizes_.find(block);
        if (found != sizes_.end()) freed_[found->second].push_back(block);
        return found != sizes_.end();
    }

  private:
    std::mutex mutex_;
    char *next_ = nullptr, *end_ = nullptr;
    std::unordered_map<void*, size_t> sizes_;
    std::unordered_map<size_t, std::vector<void*>> freed_;
};

Heap& heap = *new Heap;

struct HostAllocator : c10::Allocator {
    static void release(void* block) {
        if (!heap.give_back(block)) c10::GetDefaultCPUAllocator()->raw_deallocate(block);
    }
    c10::DataPtr allocate(size_t bytes) override {
        void* block = bytes ? heap.take(bytes) : nullptr;
        if (!block) block = c10::GetDefaultCPUAllocator()->raw_allocate(bytes);
        return {block, block, &release, c10::Device(c10::kCPU)};
    }
    c10::DeleterFnPtr raw_deleter() const override { return &release; }
    void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
};

int (*device_malloc)(void**, size_t);
int (*device_free)(void*);

}  // namespace

extern "C" {

void agent_env_use_host_heap(char* start, size_t bytes) {
    heap.open(start, bytes);
    c10::SetCPUAllocator(new HostAllocator, UINT8_MAX);
}

void agent_env_use_device_heap(char* start, size_t bytes, decltype(device_malloc) malloc, decltype(device_free) free) {
    heap.open(start, bytes);
    device_malloc = malloc;
    device_free = free;
}

// Torch's caching allocator gets its segments here. Once the heap is full they are ordinary device memory.
void* agent_env_take_segment(size_t bytes, int, void*) {
    void* segment = heap.take(bytes);
    return segment || device_malloc(&segment, bytes) == 0 ? segment : nullptr;
}

void agent_env_give_back_segment(void* segment, size_t, int, void*) {
    if (!heap.give_back(segment)) device_free(segment);
}
}
