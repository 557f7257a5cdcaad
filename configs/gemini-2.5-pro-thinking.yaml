backend: gemini
model: gemini-2.5-pro
api_key: ${GEMINI_API_KEY}
temperature: 1.0
max_new_tokens: 4096
max_workers: 8
thinking_budget: 8192
prices: # dollars per million tokens
  input: 1.25
  output: 10
  audio_input: 1.25
  cached_input: 0.125
  cached_audio_input: 0.125
