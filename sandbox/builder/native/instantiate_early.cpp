// A GCC plugin, loaded only while the prelude is precompiled.
//
// GCC puts off instantiating templates until the end of a file, and writes a precompiled header before that point.
// So every file that uses the header instantiates all that torch's inline functions mention, which is three quarters
// of its compile time. This does that work once, before the header is written.
//
// The compiler's functions are declared here because its plugin headers are seldom installed. With a compiler that
// lacks one of them the plugin doesn't load, and the header is made without it.
#include <cstring>

union tree_node;
void instantiate_pending_templates(int retries);
const char* type_as_string(tree_node* type, int flags);
extern "C" int get_named_event_id(const char* name, int insert);
extern "C" void register_callback(const char* plugin, int event, void (*callback)(void*, void*), void* data);

int plugin_is_GPL_compatible;

static void on_type(void* type, void*) {
    if (type && !std::strcmp(type_as_string(static_cast<tree_node*>(type), 0), "agent_env_end_of_prelude"))
        instantiate_pending_templates(0);
}

extern "C" int plugin_init(void*, void*) {
    register_callback("instantiate_early", get_named_event_id("PLUGIN_FINISH_TYPE", 0), on_type, nullptr);
    return 0;
}
