"""Mappings as samples, on tiny Hugging Face models with random weights."""

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from pytorch.zoo import Net, assert_close, by_backward_passes, mean_block
from torch import nn
from torch.nn import functional as F
from torch.utils import data

import tangentkit as tk
from tangentkit.torch import Monitor, wrap
from tangentkit.torch._gradients import ModuleGradients

PAD, LENGTHS = 3, [3, 2, 5, 4, 6, 6]
LABELS = torch.tensor([0, 1, 1, 0, 1, 0])
SIZES = {"vocab_size": 20, "pad_token_id": PAD, "initializer_range": 0.3, "hidden_size": 8}
SIZES |= {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}


def built(kind, head=hf.AutoModelForSequenceClassification):
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(kind, **SIZES, bos_token_id=0, eos_token_id=1)
    return head.from_config(config).double().eval()


def with_lora():
    config = peft.LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["query", "value"])
    return peft.get_peft_model(built("bert"), config).eval()


def encoded(rows=slice(None), side="right"):
    ids = torch.randint(4, 20, (6, 6), generator=torch.Generator().manual_seed(0))
    texts = [row[:length] for row, length in zip(ids, LENGTHS, strict=True)][rows]
    ids = nn.utils.rnn.pad_sequence(texts, True, PAD, side)
    return hf.BatchEncoding({"input_ids": ids, "attention_mask": (ids != PAD).long()})


def batches(side="right"):
    parts = slice(0, 2), slice(2, 4), slice(4, 6)
    return [{"labels": LABELS[rows], **encoded(rows, side)} for rows in parts]


def logits(module, batch):
    return module(**batch).logits


def by_autograd(module, parts, output=logits):
    whole = Net(lambda m, _: torch.cat([output(m.inner, part) for part in parts]), inner=module)
    n_rows = sum(len(next(iter(part.values()))) for part in parts)
    return by_backward_passes(whole, torch.zeros(n_rows))


@pytest.mark.parametrize("build", [lambda: built("bert"), lambda: built("gpt2"), with_lora])
def test_an_encoding_goes_in_and_logits_come_out_with_no_loop_over_rows(build, monkeypatch):
    monkeypatch.delattr(ModuleGradients, "_looped")
    module, X = build(), encoded()
    network, tensor = wrap(module), by_autograd(module, [X])
    assert_close(network.predict(X), logits(module, X).detach().numpy())
    assert_close(network.ntk_tensor(X), tensor)
    assert_close(network.ntk()(X), mean_block(tensor))
    assert_close(network.ntk().diag(X), np.diagonal(mean_block(tensor)))
    assert_close(network.ntk()(encoded(slice(2)), X), mean_block(tensor)[:2])
    assert_close(
        network.ntk().operator(X, encoded(slice(2))) @ np.eye(2), mean_block(tensor)[:, :2]
    )


class Rows(data.Dataset):
    """Unpadded, and in lists, as a tokenizer gives them."""

    def __len__(self):
        return 6

    def __getitem__(self, row):
        lists = {key: value[0].tolist() for key, value in encoded(slice(row, row + 1)).items()}
        return lists | {"labels": int(LABELS[row])}


@pytest.mark.parametrize(
    "form",
    [
        Rows,
        lambda: iter(batches()),
        lambda: iter([(encoded(slice(i, i + 3)), LABELS[i : i + 3]) for i in (0, 3)]),
        lambda: data.DataLoader(batches(), None, shuffle=True),
        lambda: {"labels": LABELS, **encoded()},
    ],
)
def test_batches_of_any_lengths_with_their_labels(form):
    module = built("bert")
    network = wrap(module)
    assert_close(network.ntk_tensor(form()), by_autograd(module, [encoded()]))
    loss = F.cross_entropy(logits(module, encoded()), LABELS).item()
    assert Monitor(module, form()).result().loss == pytest.approx([loss])


def last_token(module, batch):
    positions = (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)
    return module(**batch, position_ids=positions).logits[:, -1, :2]


@pytest.mark.parametrize(
    ("head", "output"),
    [(hf.AutoModelForSequenceClassification, None), (hf.AutoModelForCausalLM, last_token)],
)
def test_left_padding_is_added_to_on_whichever_side_is_exact(head, output):
    module, parts = built("gpt2", head), batches("left")
    for part in parts:
        del part["labels"]
    expected = by_autograd(module, parts, output or logits)
    assert_close(wrap(module, output).ntk_tensor(iter(parts)), expected)


@pytest.mark.parametrize("zero_head", [False, True])
def test_padding_that_would_change_the_output_is_refused(zero_head):
    module = built("bert")
    module.classifier.weight.data *= not zero_head
    network = wrap(module, lambda m, batch: m(batch["input_ids"]).logits)
    with pytest.raises(ValueError, match=r"batches of X.*changes the module's output"):
        network.ntk()(iter(batches()))
    with pytest.raises(ValueError, match=r"X and Z.*changes the module's output"):
        network.ntk()(encoded(), encoded(slice(2)))


def test_a_loss_for_each_row_gets_the_labels():
    def loss(module, batch):
        scores = module(batch["input_ids"], attention_mask=batch["attention_mask"]).logits
        return F.cross_entropy(scores[:, :-1].mT, batch["labels"][:, 1:], reduction="none").sum(1)

    module, parts = built("gpt2", hf.AutoModelForCausalLM), batches()
    for part in parts:
        part["labels"] = part["input_ids"].masked_fill(part["attention_mask"] == 0, -100)
    assert_close(wrap(module, loss).ntk_tensor(iter(parts)), by_autograd(module, parts, loss))


def test_training_follows_pytorch():
    module, X, y = with_lora(), encoded(), F.one_hot(LABELS).double()
    run = wrap(module).train(iter(batches()), y, learning_rate=0.01, steps=[2])
    optimiser = torch.optim.SGD(module.parameters(), 0.01)
    for _ in range(2):
        optimiser.zero_grad()
        ((logits(module, X) - y).square().sum() / 2).backward()
        optimiser.step()
    assert_close(run.network.predict(X), logits(module, X).detach().numpy())


class Graph(nn.Linear):
    def forward(self, nodes, mask, adjacency):
        return (super().forward(adjacency @ nodes).tanh() * mask[..., None]).sum(1)


def test_samples_of_graphs_of_different_sizes():
    torch.manual_seed(0)
    module = Graph(3, 2).double()
    parts = [
        {
            "nodes": torch.randn(2, size, 3).double(),
            "mask": torch.arange(size) < torch.tensor([[2], [size]]),
            "adjacency": torch.rand(2, size, size).double(),
        }
        for size in (3, 5)
    ]
    expected = by_autograd(module, parts, lambda m, batch: m(**batch))[:2, 2:]
    assert_close(wrap(module).ntk_tensor(*(tk.Samples(*p.values()) for p in parts)), expected)


def test_a_lone_tensor_needs_no_matching_keyword():
    X = torch.randn(4, 3).double()
    kernel = wrap(nn.Linear(3, 1).double()).ntk()
    assert_close(kernel(iter([{"rows": X}]), X), (X @ X.T + 1).numpy())


def test_bad_input_is_named():
    kernel, X = wrap(built("bert")).ntk(), encoded()
    ids = X["input_ids"]
    for arguments, message in [
        ([{**X, "attention_mask": ids[:2]}], r"X\['attention_mask'\] has 2 rows"),
        ([X, {"input_ids": [[4, 5], [4]]}], r"Z\['input_ids'\] is ragged"),
        ([{**X, "text": ["a"] * 6}], r"X\['text'\] must hold real numbers"),
        ([iter([{"input_ids": ids}, {"input_ids": ids[:, :2]}])], "batches of X.*attention_mask"),
        ([X, {**X, "token_type_ids": 0 * ids}], "X and Z are made of different arrays"),
        ([{"labels": LABELS}], "X must map the module's keywords"),
        ([batches()], r"pass iter\(X\)"),
        ([data.DataLoader(Rows())], "list of tensors"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            kernel(*arguments)
    with pytest.raises(TypeError, match=r"output=.*\['last_hidden_state'\]"):
        wrap(built("bert", hf.AutoModel)).ntk()(X)
    with pytest.raises(TypeError, match="output must be a function"):
        wrap(nn.Linear(1, 1), "logits")
    with pytest.raises(ValueError, match="y has no 'labels'"):
        kernel.network.train(X, X, learning_rate=0.1, steps=[1])
