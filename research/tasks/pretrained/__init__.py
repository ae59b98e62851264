"""Loading, running, pretraining and fine-tuning pretrained encoders."""
