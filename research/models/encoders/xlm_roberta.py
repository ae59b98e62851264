"""XLM-RoBERTa (Conneau 2020): RoBERTa in a hundred languages. Only the tokeniser differs."""

from dataclasses import replace

from wordlab.research.models.encoders.roberta import ROBERTA

XLM_ROBERTA = replace(ROBERTA, model_type="xlm-roberta", class_name="XLMRoberta")
