"""The stages that only a contrastive study has."""
