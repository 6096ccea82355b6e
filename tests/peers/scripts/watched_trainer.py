"""Hugging Face's Trainer, on a tiny GPT-2 that needs no download. The argument is its steps."""

import sys

import torch
import transformers

config = transformers.GPT2Config(
    vocab_size=32, n_positions=16, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
)
texts = [(torch.arange(16) + start) % 32 for start in range(64)]
samples = [{"input_ids": text, "labels": text} for text in texts]
arguments = transformers.TrainingArguments(
    "trainer-output",
    use_cpu=True,
    max_steps=int(sys.argv[1]),
    learning_rate=1e-2,
    logging_steps=5,
    eval_strategy="steps",
    eval_steps=10,
    save_strategy="no",
)
trainer = transformers.Trainer(
    transformers.GPT2LMHeadModel(config), arguments, train_dataset=samples, eval_dataset=samples
)
trainer.train()
trainer.evaluate()
trainer.save_state()
