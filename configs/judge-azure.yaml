model: gpt-5.4-mini # the deployment's name; give yours with --judge-model
api_key: ${AZURE_OPENAI_API_KEY}
base_url: ${AZURE_OPENAI_ENDPOINT}/openai/v1
reasoning_effort: high
max_concurrent: 20
