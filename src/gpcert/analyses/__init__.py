"""One package for each question. In each, the search that proposes is apart from the proof."""
