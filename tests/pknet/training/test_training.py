from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from transformers import BertConfig, BertModel

import pknet
from pathrag.tissue import CURRENT_FEATURES
from pknet.config import BERT, Config, KnowledgeUse
from pknet.data.absent import with_absent
from pknet.data.samples import ImageFile, Sample
from pknet.errors import TrainingError
from pknet.networks import hub
from pknet.networks.layers import Prediction
from pknet.networks.paper import PKNet
from pknet.networks.structures import resized
from pknet.training.examples import SampleExamples
from pknet.training.loop import train
from pknet.training.loss import losses
from pknet.training.recipe import COMPACT_RECIPE, Recipe, state_path
from pknet.training.start import new_network

RECIPE = replace(COMPACT_RECIPE, epochs=12, batch_size=4, learning_rate=3e-3)


@pytest.fixture(scope="module")
def samples(skin, tmp_path_factory):
    """A patch of tissue on glass, under a name that no weights know."""
    folder, made = tmp_path_factory.mktemp("images"), []
    for number, (x, y) in enumerate([(0, 0), (96, 10), (20, 90), (90, 96), (40, 30), (70, 60)]):
        image = Image.new("RGB", (192, 192), "white")
        image.paste(skin.crop((200, 150, 296, 246)), (x, y))
        image.save(folder / f"{number}.png")
        picture = ImageFile(folder / f"{number}.png", image.size)
        made.append(Sample(picture, "keratin pearl", (x, y, x + 96, y + 96)))
    return with_absent(made, 0.3)


@pytest.fixture(scope="module")
def fresh(compact):
    """Make a compact network in which all but the text encoder is untrained."""

    def make(**changes):
        shipped = compact._network
        torch.manual_seed(0)
        return PKNet(replace(shipped.config, **changes), shipped.language.bert)

    return make


def run(network, samples, recipe, output, **options):
    return train(network, SampleExamples(samples, network), recipe, output, cpu=True, **options)


@pytest.mark.slow
def test_the_loss_falls_and_a_resumed_run_gives_the_same_weights(fresh, samples, tmp_path):
    whole, parted, steps = tmp_path / "a.safetensors", tmp_path / "b.safetensors", []
    run(fresh(dropout=0.1), samples, RECIPE, whole, on_step=steps.append)
    stops = iter([False] * 4 + [True])

    assert not run(fresh(dropout=0.1), samples, RECIPE, parted, should_stop=stops.__next__)
    assert not parted.exists()
    with pytest.raises(TrainingError, match="differs from this one in: seed"):
        run(fresh(dropout=0.1), samples, replace(RECIPE, seed=1), parted, resume=True)
    resumed = []
    assert run(fresh(dropout=0.1), samples, RECIPE, parted, resume=True, on_step=resumed.append)

    totals = [sum(step.losses.values()) for step in steps]
    assert np.mean(totals[-4:]) < 0.6 * np.mean(totals[:4])
    assert resumed == steps[5:]
    torch.testing.assert_close(load_file(parted), load_file(whole), rtol=0, atol=0)
    assert not state_path(parted).exists()
    result = pknet.load(whole).ground(samples[1].picture.open(), "keratin pearl")
    assert result.box_xyxy == pytest.approx(samples[1].box, abs=25)


@pytest.mark.parametrize("use", KnowledgeUse)
def test_each_ablation_row_trains_all_it_has_and_only_row_a_ignores_knowledge(fresh, samples, use):
    network = fresh(knowledge=use).eval()
    example = SampleExamples(samples, network).draw(0, np.random.default_rng(0))

    prediction = network(example.prepared.expand(2, -1, -1, -1), ["nest"] * 2, [["dark"], ["pale"]])
    stacked = (torch.stack([part] * 2) for part in (example.box, example.match))
    sum(losses(prediction, *stacked).values()).backward()

    assert torch.allclose(*prediction.presence, atol=1e-6) == (use is KnowledgeUse.NONE)
    assert all(p.grad is not None for p in network.parameters() if p.requires_grad)
    assert bool(network.language.fusion.layers) == (use is KnowledgeUse.FUSED)


def test_flips_carry_the_box_and_never_contradict_the_words(fresh, samples):
    worded = [replace(samples[0], expression=text) for text in ("nest", "left nest", "upper left")]
    examples, rng = SampleExamples(worded, fresh()), np.random.default_rng(0)

    drawn = [[examples.draw(index, rng) for _ in range(24)] for index in range(3)]

    corners = [{tuple(example.box[:2].tolist()) for example in row} for row in drawn]
    assert corners == [{(0, 0), (0, 0.5), (0.5, 0), (0.5, 0.5)}, {(0, 0), (0, 0.5)}, {(0, 0)}]
    for example in drawn[0]:
        darkness = resized(example.prepared[None], example.match.shape)[0, CURRENT_FEATURES.colour][
            0
        ]
        assert darkness[example.match > 0.5].mean() > darkness[example.match < 0.5].mean() + 0.5


def test_the_loss_is_the_papers_and_ignores_the_boxes_of_absent_samples():
    prediction = Prediction(torch.tensor([[0.25, 0.5, 0.5, 1.0], [0.9, 0.9, 0.1, 0.1]]))
    boxes = torch.tensor([[0.0, 0, 1, 1], [0, 0, 0, 0]])

    assert losses(prediction, boxes, torch.empty(0))["box"] == 5 * (0.25 + 0.5) + 2 * (1 - 0.5)


def test_a_run_that_diverges_writes_nothing(fresh, samples, tmp_path):
    with pytest.raises(TrainingError, match="not finite"):
        run(fresh(), samples, replace(RECIPE, head_learning_rate=1e30), tmp_path / "a")

    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_paper_size_starts_from_detr_and_bert():
    network = new_network(Config())

    detr = load_file(hub.cached_file(hub.DETR, "model.safetensors"))
    keys = network.visual.encoder.layers[5].self_attn.in_proj_weight[256:512]
    assert torch.equal(keys, detr["model.encoder.layers.5.self_attn.k_proj.weight"])
    stacks = network.visual.encoder, network.language.fusion, network.cross
    assert [len(stack.layers) for stack in stacks] == [6, 2, 6]
    assert len(network.language.bert.encoder.layer) == 12


@pytest.mark.slow
def test_a_trained_bert_and_resnet_come_back_from_their_file(samples, tmp_path):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    BertModel(BertConfig(num_hidden_layers=1, **sizes)).save_pretrained(tmp_path / "bert")
    hub.tokenizer(BERT).save_pretrained(tmp_path / "bert")
    network = new_network(Config(grid=2, cross_layers=1, text_encoder=str(tmp_path / "bert")))
    before = network.language.bert.encoder.layer[0].output.dense.weight.clone()

    run(network, samples[:2], Recipe(epochs=1, precision="bf16"), tmp_path / "a.safetensors")

    model = pknet.load(tmp_path / "a.safetensors")
    torch.testing.assert_close(model._network.state_dict(), network.state_dict(), rtol=0, atol=0)
    assert not torch.equal(before, network.language.bert.encoder.layer[0].output.dense.weight)
    assert 0 < model.ground(samples[0].picture.open(), "keratin pearl").score < 1
