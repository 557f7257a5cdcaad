backend: xai-realtime
model: grok-voice-think-fast-2.0
api_key: ${XAI_API_KEY}
max_workers: 8
