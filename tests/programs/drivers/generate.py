"""onnxruntime-genai answers greedily. Usage: generate.py MODEL_FOLDER NEW_TOKENS QUESTION..."""

import json
import sys

import onnxruntime_genai as genai

folder, new_tokens, *questions = sys.argv[1:]
model = genai.Model(folder)
tokenizer = genai.Tokenizer(model)


def answer(question: str) -> str:
    """Answer with a generator, and so a KV cache, of its own."""
    chat = json.dumps([{"role": "user", "content": question}])
    prompt = tokenizer.encode(tokenizer.apply_chat_template(chat, add_generation_prompt=True))
    settings = genai.GeneratorParams(model)
    settings.set_search_options(do_sample=False, max_length=len(prompt) + int(new_tokens))
    generator = genai.Generator(model, settings)
    generator.append_tokens(prompt)
    while not generator.is_done():
        generator.generate_next_token()
    text: str = tokenizer.decode(generator.get_sequence(0)[len(prompt) :])
    return text


print(json.dumps([answer(question) for question in questions]))
