backend: gemini
model: gemini-3.1-pro-preview
api_key: ${GEMINI_API_KEY}
temperature: 1.0
max_new_tokens: 4096
max_workers: 4
thinking_budget: 8192
prices: # dollars per million tokens
  input: 2
  output: 12
  audio_input: 2
  cached_input: 0.2
  cached_audio_input: 0.2
