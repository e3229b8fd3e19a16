import datasets
import pytest


@pytest.fixture(scope="session")
def videos(corpus):
    """A Dataset of one track for each of twelve videos, named clip01 to clip12."""
    data = datasets.load_from_disk(str(corpus), keep_in_memory=True)
    longest = {row["video_id"]: i for i, row in sorted(enumerate(data.to_list()), key=lambda x: x[1]["num_keyframes"])}
    data = data.select(sorted(longest.values())).flatten_indices().remove_columns("video_id")
    return data.add_column("video_id", [f"clip{number:02}" for number in range(1, 13)])
