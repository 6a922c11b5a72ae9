"""Pretrained language models' kernels on 64 rows, against a loop over rows and vmap(jacrev)."""

import warnings
from functools import partial

import numpy as np
from harness import Row, Skipped, best_times, seconds

ROWS, TOKENS = 64, 32
ENCODER, DECODER = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"
# What vmap(jacrev) may return at once. More is no faster, and the Jacobians are gigabytes.
CHUNK_BYTES = 2**30


def measure(options):
    try:
        import peft  # noqa: F401
    except ModuleNotFoundError as error:
        raise Skipped('peft or transformers is missing: pip install ".[test]"') from error
    repeats = min(options.repeats, 2)
    yield from _compare("MiniLM in full, 2 outputs", partial(_model, ENCODER, 2), 3, repeats)
    yield from _compare("MiniLM with LoRA, 2 outputs", partial(_model, ENCODER, 2, 8), 3, repeats)
    # With two outputs the peers' Jacobians would take 42 GB.
    yield from _compare(
        "distilgpt2, 1 output, 32 rows", partial(_model, DECODER, 1), 1, repeats, 32
    )


def _model(name, n_outputs, rank=None, attention="sdpa"):
    import peft
    import torch
    from transformers import AutoModelForSequenceClassification

    torch.manual_seed(0)
    module = AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=n_outputs, pad_token_id=0, attn_implementation=attention
    )
    if rank:
        module = peft.get_peft_model(module, peft.LoraConfig(task_type="SEQ_CLS", r=rank))
    return module.eval()


def _tokens(n_rows):
    """Rows of random words, from half of the length to all of it, padded on the right."""
    import torch

    torch.manual_seed(0)
    mask = torch.arange(TOKENS) < torch.randint(TOKENS // 2, TOKENS + 1, (n_rows, 1))
    return {"input_ids": torch.randint(1000, 30000, mask.shape) * mask, "attention_mask": 1 * mask}


def _compare(what, build, target, repeats, n_rows=ROWS):
    from tangentkit.torch import wrap

    module, X, results = build(), _tokens(n_rows), {}
    jobs = {
        "ours": lambda X: wrap(module).ntk()(X),
        "a loop": partial(_by_loop, module),
        "vmap(jacrev)": partial(_by_vmap, build(attention="eager")),
    }
    for job in jobs.values():  # The first transform imports much of PyTorch.
        job({key: tensor[:2] for key, tensor in X.items()})

    def run(name):
        results[name] = jobs[name](X)

    fast, *slow = best_times(*(partial(run, name) for name in jobs), repeats=repeats)
    ours, *peers = results.values()
    gap = max(np.abs(ours - peer).max() / np.abs(peer).max() for peer in peers)
    detail = f"{seconds(fast, slow[0])} (loop) and {slow[1]:.3g} s (vmap); relative gap {gap:.0e}"
    yield Row(f"Speed-up, {what}", min(slow) / fast, "×", at_least=target, detail=detail)


def _by_loop(module, X):
    import torch

    parameters = [p for p in module.parameters() if p.requires_grad]
    n, k = len(X["input_ids"]), module.config.num_labels
    jacobian = torch.empty(n, k, sum(p.numel() for p in parameters))
    for i in range(n):
        outputs = module(**{key: tensor[i : i + 1] for key, tensor in X.items()}).logits[0]
        for j in range(k):
            parts = torch.autograd.grad(outputs[j], parameters, retain_graph=True)
            torch.cat([part.flatten() for part in parts], out=jacobian[i, j])
    return (jacobian.flatten(1) @ jacobian.flatten(1).T).numpy() / k


def _by_vmap(module, X):
    """Transformers branches on a mask's values, which vmap refuses, so masks are made first."""
    import torch
    from torch.func import functional_call, jacrev, vmap

    def outputs(parameters, ids, mask):
        row = {"input_ids": ids[None], "attention_mask": mask[None]}
        return functional_call(module, parameters, (), row).logits[0]

    allowed = X["attention_mask"].bool()[:, None, None].expand(-1, 1, TOKENS, -1)
    masks = torch.where(allowed.tril() if module.config.model_type == "gpt2" else allowed, 0, -1e30)
    parameters = {name: p.detach() for name, p in module.named_parameters() if p.requires_grad}
    n, k, size = len(masks), module.config.num_labels, sum(p.numel() for p in parameters.values())
    jacobian = torch.empty(n, k, size)
    for rows in torch.arange(n).split(max(CHUNK_BYTES // (4 * k * size), 1)):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            parts = vmap(jacrev(outputs), (None, 0, 0))(
                parameters, X["input_ids"][rows], masks[rows]
            )
        place = jacobian[rows[0] : rows[-1] + 1]
        torch.cat([part.flatten(2) for part in parts.values()], 2, out=place)
    return (jacobian.flatten(1) @ jacobian.flatten(1).T).numpy() / k
