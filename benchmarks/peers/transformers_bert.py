"""Encoders in transformers and PyTorch.

`outputs JOB.json` writes what each of the job's checkpoints gives;
`tiny JOB.json` makes small random checkpoints, with each family's own kind of tokeniser.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer

BATCH = 32
HEADS = ("ForSequenceClassification", "ForTokenClassification")


def _model(name: str) -> tuple[torch.nn.Module, str]:
    """With the head that it declares, unless it lacks that head's weights."""
    declared = (AutoConfig.from_pretrained(name).architectures or [""])[0]
    for head in HEADS:
        if declared.endswith(head):
            model, found = getattr(transformers, f"AutoModel{head}").from_pretrained(
                name, output_loading_info=True
            )
            assert not found["missing_keys"], found
            return model, head
    model, found = AutoModelForMaskedLM.from_pretrained(name, output_loading_info=True)
    assert not any(key.startswith(f"{model.base_model_prefix}.") for key in found["missing_keys"])
    return model, "" if found["missing_keys"] else "ForMaskedLM"


def _outputs(name: str, job: dict) -> dict:
    """NaN stands for a text on which rounding makes transformers disagree with itself."""
    tokenizer, (model, head) = AutoTokenizer.from_pretrained(name), _model(name)
    texts = [text.replace("[MASK]", tokenizer.mask_token) for text in job["texts"]]
    limit = min(tokenizer.model_max_length, model.config.max_position_embeddings)
    ids, states, logits = [], [], []
    for row in [*([text] for text in texts), *job["pairs"]]:
        batch = tokenizer(*([text] for text in row), truncation=True, max_length=limit)
        ids.append(batch.input_ids[0])
        given = model(**{k: torch.tensor(v) for k, v in batch.items()}, output_hidden_states=True)
        if (length := len(ids[-1])) < BATCH:
            padded = tokenizer.pad(batch, "max_length", BATCH, return_tensors="pt")
            again = model.base_model(**padded).last_hidden_state[:, :length]
            if (spread := (again - given.hidden_states[-1]).abs().max()) > 1e-4:
                print(f"{name}: padding moves {row} by {spread:.2g}; left out.", file=sys.stderr)
                given.hidden_states[-1].fill_(torch.nan)
                given.logits.fill_(torch.nan)
        states.append(given.hidden_states[-1][0, :: job["stride"]])
        if head == "ForSequenceClassification":
            logits.append(given.logits)
        elif head:
            logits.append(given.logits[0, :: job["stride"], :: -(-given.logits.shape[-1] // 24)])
    tokens = tokenizer(job["corpus"]).input_ids if job["corpus"] else []
    found = {"ids": json.dumps(ids), "corpus_ids": json.dumps(tokens), "states": torch.cat(states)}
    if head:
        found[head] = torch.cat(logits)
    if head == "ForTokenClassification":
        batch = tokenizer([job["words"]], is_split_into_words=True, return_tensors="pt")
        best, owners = model(**batch).logits[0].argmax(dim=-1).tolist(), batch.word_ids()
        firsts = [owners.index(word) for word in range(len(job["words"]))]
        found["tags"] = json.dumps([model.config.id2label[best[place]] for place in firsts])
    if head == "ForSequenceClassification" and model.config.num_labels == 1:
        from sentence_transformers import CrossEncoder

        if model.config.problem_type != "regression":
            found["scores"] = CrossEncoder(name).predict(job["pairs"])
    folder = name if Path(name).is_dir() else snapshot_download(name, allow_patterns="*.json")
    if Path(folder, "1_Pooling").exists():
        from sentence_transformers import SentenceTransformer

        encoder = SentenceTransformer(name)
        found["vectors"] = encoder.encode(job["texts"], batch_size=1, prompt="")
        if encoder.prompts.get("query"):
            found["query_vectors"] = encoder.encode(job["texts"], prompt_name="query")
    return {key: np.asarray(value) for key, value in found.items()}


def outputs(job: dict) -> dict:
    for name, out in job["checkpoints"].items():
        np.savez_compressed(out, **_outputs(name, job))
    return {"version": transformers.__version__}


def _small_tokenizer(
    family: str, head: str, texts: list[str]
) -> transformers.PreTrainedTokenizerBase:
    if family == "modernbert":
        whole = AutoTokenizer.from_pretrained("answerdotai/ModernBERT-base")
        content = json.loads(whole.backend_tokenizer.to_str())
        content["added_tokens"] = [x for x in content["added_tokens"] if x["special"]]
        content["pre_tokenizer"]["add_prefix_space"] = head == "ForTokenClassification"
        backend = Tokenizer.from_str(json.dumps(content))
        roles = whole.special_tokens_map | {"model_input_names": whole.model_input_names}
        whole = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **roles)
        return whole.train_new_from_iterator([texts], 320, show_progress=False)
    names = {"distilbert": "DistilBert", "xlm-roberta": "XLMRoberta", "mpnet": "MPNet"}
    marks = {name: index for index, name in enumerate(["<s>", "<pad>", "</s>", "<unk>", "<mask>"])}
    given: dict = {"vocab": marks} if family in ("roberta", "mpnet") else {}
    if (family, head) == ("roberta", "ForTokenClassification"):
        given["add_prefix_space"] = True
    empty = getattr(transformers, f"{names.get(family, family.title())}Tokenizer")(**given)
    return empty.train_new_from_iterator([texts], 320, show_progress=False)


def tiny(job: dict) -> dict:
    for folder, (family, head, settings) in job["checkpoints"].items():
        torch.manual_seed(0)
        tokenizer = _small_tokenizer(family, head, job["texts"])
        tokenizer.model_max_length = job["limit"]
        if family in ("roberta", "xlm-roberta", "mpnet"):
            assert tokenizer.pad_token_id == 1, tokenizer.pad_token_id
        inner = "hidden_dim" if family == "distilbert" else "intermediate_size"
        sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 2, inner: 12}
        sizes |= {"vocab_size": len(tokenizer), "max_position_embeddings": job["limit"] + 2}
        if family == "modernbert":
            roles = {"pad": "pad", "cls": "cls", "sep": "sep", "bos": "cls", "eos": "sep"}
            sizes |= {
                f"{k}_token_id": getattr(tokenizer, f"{x}_token_id") for k, x in roles.items()
            }
        config = AutoConfig.for_model(family, **sizes | settings)
        model = getattr(transformers, f"AutoModel{head}").from_config(config)
        for name, weight in model.named_parameters():
            weight.normal_(name.lower().endswith("norm.weight"), 0.4)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        if not head:
            from sentence_transformers import SentenceTransformer
            from sentence_transformers.sentence_transformer import modules

            steps = [modules.Transformer(folder, max_seq_length=job["limit"] // 2)]
            steps += [modules.Pooling(8, "mean", include_prompt=False), modules.Normalize()]
            encoder = SentenceTransformer(modules=steps, prompts={"query": "query: "})
            encoder.save(folder, create_model_card=False)
    return {"version": transformers.__version__}


if __name__ == "__main__":
    part, job = sys.argv[1:]
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with torch.no_grad():
        task = {"outputs": outputs, "tiny": tiny}[part]
        print(json.dumps(task(json.loads(Path(job).read_bytes()))))
