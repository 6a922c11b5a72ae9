import numpy as np
import pandas as pd
import pytest
import torch
from pytorch.zoo import assert_close, by_backward_passes, case, mean_block
from torch.utils import data

from tangentkit import analyze
from tangentkit.torch import Monitor, check_laziness, wrap


def labelled(X):
    return data.TensorDataset(X, torch.arange(len(X)))


@pytest.mark.parametrize(
    "form",
    [
        lambda X: X.numpy()[::-1].copy()[::-1],
        lambda X: X.tolist(),
        lambda X: pd.DataFrame(X.numpy()),
        lambda X: X.clone().requires_grad_(),
        lambda X: X.to_sparse(),
        list,
        labelled,
        lambda X: iter(X.split(4)),
        lambda X: data.DataLoader(X, 4),
        lambda X: data.DataLoader(labelled(X), 4, shuffle=True, drop_last=True),
        lambda X: data.DataLoader(labelled(X), 4, sampler=data.SubsetRandomSampler(range(6))),
    ],
)
def test_every_form_of_rows_gives_the_same_kernel(form):
    module, X = case("mlp")
    rows, state = form(X), torch.get_rng_state()
    assert_close(wrap(module).ntk()(rows), mean_block(by_backward_passes(module, X)))
    assert torch.equal(state, torch.get_rng_state())


def test_whole_numbers_are_ids_or_pixels_as_the_module_needs():
    for name in ("embedding", "cnn"):
        module, X = case(name)
        X = X.abs().to(torch.uint8)
        exact = X.long() if name == "embedding" else X.double()
        assert_close(wrap(module).ntk_tensor(X.numpy()), by_backward_passes(module, exact))


def test_rows_that_cannot_be_read():
    module, X = case("mlp")
    kernel, spent = wrap(module).ntk(), iter(X.split(4))
    kernel(spent)
    for rows, message in [
        (spent, "only once"),
        (iter([X, X[:, :2]]), "Pad them"),
        (iter([{"ids": X, "mask": X}]), "unexpected keyword argument 'ids'"),
        (data.DataLoader(X, sampler=data.WeightedRandomSampler([1] * 6, 6)), "at random"),
        (X.index_fill(0, torch.tensor(4), np.nan), "NaN at row 4"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            kernel(rows)


class Shuffler(data.Sampler):
    def __init__(self, rows):
        self.rows, self.rng = rows, np.random.default_rng(0)

    def __iter__(self):
        return iter(self.rng.permutation(6)[: self.rows].tolist())


class Stream(data.IterableDataset):
    def __init__(self, rows):
        self.rows, self.order = rows, Shuffler(6)

    def __iter__(self):
        return (self.rows[i] for i in self.order)


def linear_case():
    torch.manual_seed(0)
    return torch.nn.Linear(3, 1).double(), torch.randn(6, 3).double()


@pytest.mark.parametrize(
    "options",
    [
        lambda rows: {"batch_size": 4, "sampler": Shuffler(6)},
        lambda rows: {"batch_size": 4, "sampler": data.DistributedSampler(rows, 1, 0)},
        lambda rows: {"batch_sampler": data.BatchSampler(Shuffler(6), 4, False)},
        lambda rows: {
            "batch_size": None,
            "sampler": data.BatchSampler(data.RandomSampler(rows), 4, False),
        },
    ],
)
def test_any_shuffling_sampler_is_read_in_the_data_sets_order(options):
    module, X = linear_case()
    loader = data.DataLoader(labelled(X), **options(labelled(X)))
    assert_close(wrap(module).ntk()(loader), (X @ X.T + 1).numpy())


def test_rows_that_cannot_be_matched_to_labels_are_refused():
    module, X = linear_case()
    with pytest.raises(ValueError, match="at random with a Shuffler"):
        wrap(module).ntk()(data.DataLoader(labelled(X), 4, sampler=Shuffler(3)))
    with pytest.raises(ValueError, match="order changes on every pass"):
        check_laziness(module, data.DataLoader(Stream(labelled(X)), 4))


def test_a_loaders_own_random_streams_are_left_alone():
    module, X = linear_case()
    generator, sampler = torch.Generator(), Shuffler(6)
    before = generator.get_state()
    wrap(module).ntk()(data.DataLoader(X, 4, generator=generator))
    wrap(module).ntk()(data.DataLoader(X, 4, sampler=sampler))
    assert generator.get_state().equal(before)
    assert list(sampler) == list(Shuffler(6))


def test_targets_may_have_the_shape_of_the_outputs():
    _, X = linear_case()
    module = torch.nn.Sequential(torch.nn.Linear(3, 6), torch.nn.Unflatten(1, (2, 3))).double()
    y, entropy = torch.rand(6, 2, 3).double(), torch.nn.CrossEntropyLoss()
    mse = (module(X) - y).square().mean().item()
    analysis = analyze(wrap(module), X)
    assert analysis.forecast(y, learning_rate=0.01, steps=[0]).mse[0] == pytest.approx(mse)
    assert check_laziness(module, X, y, steps=2).loss[0] == pytest.approx(mse)
    watched = Monitor(module, X, y, loss_fn=entropy).result()
    assert watched.loss[0] == pytest.approx(entropy(module(X), y).item())
    with pytest.raises(ValueError, match=r"outputs have shape \(2, 3\)"):
        check_laziness(module, X, y.mT)


def test_a_list_of_pairs_and_a_wrapped_module_are_told_the_fix():
    module, X = linear_case()
    pairs, kernel = list(labelled(X)), wrap(module).ntk()
    with pytest.raises(ValueError, match=r"pass DataLoader\(X\)"):
        kernel(pairs)
    assert_close(kernel(data.DataLoader(pairs)), kernel(X))
    with pytest.raises(TypeError, match="to_module"):
        check_laziness(wrap(module), X, X[:, 0])


def test_an_epoch_under_way_is_left_alone():
    module, X = linear_case()
    loader = data.DataLoader(X, 2, num_workers=1, persistent_workers=True)
    next(epoch := iter(loader))
    wrap(module).ntk()(loader)
    assert len(list(epoch)) == 2


def test_a_sampler_may_be_a_generator():
    module, X = linear_case()
    loader = data.DataLoader(X, 4, sampler=(row for row in range(6)))
    assert_close(wrap(module).ntk()(loader), (X @ X.T + 1).numpy())


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "dataset",
    [
        lambda X, y: data.TensorDataset(X, y),
        lambda X, y: data.TensorDataset(X, y[:, None]),
        lambda X, y: list(zip(X, y.tolist(), strict=True)),
        lambda X, y: list(zip(X.split(3), y.split(3), strict=True)),
    ],
)
def test_a_loader_with_no_batch_size_may_give_rows_or_batches(dataset, shuffle):
    module, X = linear_case()
    loader = data.DataLoader(dataset(X, X[:, 0]), batch_size=None, shuffle=shuffle)
    assert_close(wrap(module).ntk()(loader), (X @ X.T + 1).numpy())
    mse = (module(X)[:, 0] - X[:, 0]).square().mean().item()
    assert Monitor(module, loader).result().loss[0] == pytest.approx(mse)


def test_unlabelled_single_rows_are_told_the_fix():
    module, X = linear_case()
    with pytest.raises(ValueError, match=r"batch_size=None.*X\.dataset"):
        wrap(module).ntk()(data.DataLoader(X, batch_size=None))
