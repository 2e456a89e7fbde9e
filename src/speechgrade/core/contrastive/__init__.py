"""The second paper: contrastive training of an encoder's top layers, for each aetiology, and its evaluation."""
