import numpy as np
import torch

import trackb
from tests.builders import run
from trackb.corpus.corpus import Corpus
from trackb.geometry import labellings
from trackb.models.shapes import CategoryShapes, Corrections, usual_dims

DOOR = torch.tensor([0.8, 2.0, 0.05])


def knowing_doors(**corrections):
    shapes, none = CategoryShapes(2), Corrections(*torch.zeros(10).split([3, 3, 3, 1]))
    shapes.usual[1] = usual_dims(DOOR)
    shapes.corrections.data[1] = torch.cat(none._replace(**corrections))
    return shapes


def test_a_side_is_drawn_to_its_usual_length_whichever_axis_it_is():
    shapes = knowing_doors(rank_pull=torch.tensor([1.0, 0, 0]))
    seen = torch.tensor([[0.9, 2.1, 0.2], [0.2, 2.1, 0.9], [0.2, 2.1, 0.9]]).log().T
    change, _ = shapes(seen, torch.tensor([1, 1, 0]))
    expected = torch.tensor([[0.9, 2.1, 0.05], [0.05, 2.1, 0.9], [0.2, 2.1, 0.9]])
    torch.testing.assert_close((seen + change).exp().T, expected)


def test_the_likeliest_axis_order_is_the_one_that_gives_the_usual_dims():
    for labelling in range(0, labellings.ALL, labellings.FLIPS):
        seen = 1.3 * labellings.reorder(DOOR, torch.tensor(labelling))
        _, logits = knowing_doors()(seen.log()[:, None], torch.tensor([1]))
        torch.testing.assert_close(labellings.reorder(seen, labellings.FLIPS * logits.argmax()), 1.3 * DOOR)


def test_a_run_keeps_the_usual_dims_of_its_training_videos_alone(corpus, tmp_path):
    run("train", "--config=both", "--data.path", corpus, "--run_dir", tmp_path, "--trainer.max_steps=1")
    model, stored = trackb.Smoother.load(tmp_path / "last.ckpt").model, Corpus(corpus)
    rows = stored.table.take(stored.rows_of(stored.split().training)).to_pylist()
    for place, name in enumerate([None, *model.vocabulary]):
        sides = [np.log(np.sort(row["gt_dims"])).mean(0) for row in rows if name in (None, row["category"])]
        np.testing.assert_allclose(model.shapes.usual[place, 3:], np.mean(sides, 0), atol=1e-4)
