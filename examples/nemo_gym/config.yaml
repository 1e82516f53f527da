# The host and port are those of a running `agent-env serve`.
kernels:
  resources_servers:
    kernels:
      entrypoint: app.py
      host: 127.0.0.1
      port: 8750
      domain: coding
kernel_agent:
  responses_api_agents:
    simple_agent:
      entrypoint: app.py
      max_steps: 12
      resources_server: {type: resources_servers, name: kernels}
      model_server: {type: responses_api_models, name: policy_model}
kernel_environment:
  environment_servers:
    legacy_agent:
      entrypoint: app.py
      agent_server: {type: responses_api_agents, name: kernel_agent}
