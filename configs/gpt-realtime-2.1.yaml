backend: openai-realtime
model: gpt-realtime-2.1
api_key: ${OPENAI_API_KEY}
temperature: 1.0
max_new_tokens: 4096
max_workers: 8
prices: # dollars per million tokens
  input: 4
  output: 24
  audio_input: 32
  audio_output: 64
  cached_input: 0.4
  cached_audio_input: 0.4
