model: gemini-3-flash-preview
api_key: ${GEMINI_API_KEY}
base_url: https://generativelanguage.googleapis.com/v1beta/openai/
max_concurrent: 20
prices: # dollars per million tokens
  input: 0.5
  output: 3
  cached_input: 0.05
