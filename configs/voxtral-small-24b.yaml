backend: hf
model: mistralai/Voxtral-Small-24B-2507
torch_dtype: bfloat16
device_map: auto
gpus_per_replica: 2
temperature: 1.0
max_new_tokens: 4096
