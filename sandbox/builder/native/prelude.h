// Precompiled. Declares what stock load_inline puts before a CUDA source and no more, so that a missing #include
// fails here as it does there.
#include <vector>

// Without optimisation GCC emits every static function that isn't inline, used or not. These two of torch's bring 600
// others into each file, which is half of its compile time.
namespace c10 {
namespace detail { struct ListImpl; }
template <typename T> static inline T createVectorLikeFromList(const detail::ListImpl*);
template <typename T> static inline std::vector<T> createVectorFromList(const detail::ListImpl*);
}  // namespace c10

#include <torch/types.h>

#include "binding.h"

// instantiate_early.cpp waits for this type.
struct agent_env_end_of_prelude {};
