backend: hf
model: Qwen/Qwen3-Omni-30B-A3B-Instruct
torch_dtype: bfloat16
device_map: auto
gpus_per_replica: 2
temperature: 1.0
max_new_tokens: 4096
