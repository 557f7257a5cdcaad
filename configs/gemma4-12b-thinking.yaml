backend: hf
model: google/gemma-4-12b-it
torch_dtype: bfloat16
device_map: auto
gpus_per_replica: 2
temperature: 1.0
max_new_tokens: 4096
client_kwargs:
  thinking: true
