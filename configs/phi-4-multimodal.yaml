backend: hf
model: microsoft/Phi-4-multimodal-instruct
torch_dtype: bfloat16
device_map: auto
gpus_per_replica: 1
temperature: 1.0
max_new_tokens: 4096
