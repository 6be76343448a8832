"""The paper's tools and rivals, of which a default distillation imports none."""
