// Precompiled. Declares what stock load_inline puts before a CUDA source and no more, so that a missing #include
// fails here as it does there.
#include <torch/types.h>

#include "binding.h"

// instantiate_early.cpp waits for this type.
struct agent_env_end_of_prelude {};
