backend: hf
model: Qwen/Qwen2-Audio-7B-Instruct
torch_dtype: bfloat16
device_map: auto
gpus_per_replica: 1
temperature: 1.0
max_new_tokens: 4096
