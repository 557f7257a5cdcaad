# A model this small judges near chance, so its scores only check the pipeline.
local: true
model: HuggingFaceTB/SmolLM2-135M-Instruct
