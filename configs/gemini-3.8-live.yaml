backend: gemini-live
model: gemini-3.8-live
api_key: ${GEMINI_API_KEY}
temperature: 1.0
max_new_tokens: 4096
max_workers: 25
