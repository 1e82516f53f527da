{
  "tools": [
    {
      "class_name": "agent_env.trainers.verl.KernelTool",
      "config": {
        "type": "native",
        "format": 1,
        "tool": "get_gpu_specs",
        "reward": "kevin",
        "env": {
          "device": "cpu",
          "limits": {
            "run_s": 7.0
          },
          "submissions": 2,
          "pay": "last"
        }
      }
    },
    {
      "class_name": "agent_env.trainers.verl.KernelTool",
      "config": {
        "type": "native",
        "format": 1,
        "tool": "submit_kernel",
        "reward": "kevin",
        "env": {
          "device": "cpu",
          "limits": {
            "run_s": 7.0
          },
          "submissions": 2,
          "pay": "last"
        }
      }
    }
  ]
}