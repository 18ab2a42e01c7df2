"""Neutral openings of film reviews. They are model-written: every frame with every subject."""

SUBJECTS = [
    *("the film", "this movie", "the acting", "the script", "the plot", "the ending", "the first half", "the dialogue"),
    *("the soundtrack", "the sequel", "the remake", "the cast", "the lead actor", "the director", "the camera work"),
    *("the opening scene", "the story", "the villain", "the pacing", "the editing", "the documentary", "the comedy"),
    *("the thriller", "the last episode", "the new season", "the book", "the main character", "the final act"),
    *("the trailer", "the animation", "the love story", "the war drama", "the costume design", "her performance"),
    *("his second feature", "the adaptation", "the horror film", "the musical", "the western", "the screenplay"),
]
FRAMES = [
    *("I think {}", "Honestly, {} was", "To me, {} is", "After two hours, {}", "My friends said that {}"),
    *("What can I say about {}?", "Last night I saw it, and {}", "Most critics found {}", "In the end {} felt"),
    *("I had heard about {}, and", "As for {}, it", "The thing about {} is", "On a second viewing, {}"),
    *("I went in knowing nothing of {}. It", "Compared with the original, {}"),
]
PROMPTS = [frame.format(subject) for frame in FRAMES for subject in SUBJECTS]
