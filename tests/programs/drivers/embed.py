"""fastembed turns sentences into vectors. Usage: embed.py MODEL_FOLDER SENTENCE..."""

import json
import sys

from fastembed import TextEmbedding

folder, *sentences = sys.argv[1:]
model = TextEmbedding(
    "sentence-transformers/all-MiniLM-L6-v2", cache_dir=".", specific_model_path=folder
)
print(json.dumps([vector.tolist() for vector in model.embed(sentences, batch_size=4)]))
