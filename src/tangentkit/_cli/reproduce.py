"""`tangentkit reproduce`."""

from pathlib import Path

import click

from tangentkit._base.errors import InputError
from tangentkit._base.files import Output
from tangentkit._base.progress import task
from tangentkit._cli.options import EXISTING_FILE, FOLDER, NEW_FILE, check_outputs, scheduler_option
from tangentkit._cli.terminal import say, say_path


@click.command(context_settings={"show_default": True})
@click.argument("claims", nargs=-1, metavar="[CLAIM]...")
@click.option("--quick", is_flag=True, help="Fewer and smaller trials: about four minutes.")
@click.option(
    "--data",
    type=EXISTING_FILE,
    multiple=True,
    help="Labelled images. Figure 1 uses every file, and the rest the first.  [default: digits]",
)
@click.option("--list", "only_list", is_flag=True, help="List the claims, and run nothing.")
@click.option("--markdown", type=NEW_FILE, help="Also write the findings to this Markdown file.")
@click.option("--out", type=FOLDER, default="tangentkit-claims", help="The folder to write to.")
@scheduler_option
def reproduce(
    claims: tuple[str, ...],
    quick: bool,
    data: tuple[Path, ...],
    only_list: bool,
    markdown: Path | None,
    out: Path,
) -> None:
    """Run the paper's claims, and judge each.

    A CLAIM is an id such as theorem-2.3 or lemma-a.4. Writes index.html and claims.json. Trials
    are saved as they end, so the same command resumes an interrupted run.
    """
    from tangentkit._data.dataset import bundled_digits, load_dataset
    from tangentkit._paper.catalogue import EXPERIMENTS, in_reading_order, resolve_claims
    from tangentkit._paper.images import Images
    from tangentkit._paper.outcome import run_experiments
    from tangentkit._paper.pages import write_markdown, write_pages
    from tangentkit._paper.run_config import RunConfig

    claim_ids = resolve_claims(claims)
    if only_list:
        says = {claim.id: claim.says for each in EXPERIMENTS for claim in each.claims}
        for claim_id in sorted(claim_ids, key=in_reading_order):
            say(claim_id, bold=True)
            say(says[claim_id], indent="  ")
        return
    outputs = [Output("--out", out / name) for name in ("index.html", "claims.json")]
    outputs.append(Output("--out", out / "trials", "*.json"))
    if markdown:
        plots = markdown.parent / f"{markdown.stem}-plots"
        outputs += [Output("--markdown", markdown), Output("--markdown", plots, "*.svg")]
    check_outputs(*outputs)
    if len({path.name for path in data}) < len(data):
        raise InputError("Two --data files have the same name. Rename one, to tell them apart.")
    with task("Reading"):
        datasets = map(load_dataset, data) if data else [bundled_digits()]
        config = RunConfig(quick, [Images.from_dataset(each) for each in datasets], out / "trials")

    outcomes = []
    for outcome in run_experiments(config, claim_ids):
        outcomes.append(outcome)
        page = write_pages(outcomes, config, out, len(claim_ids))
    if markdown:
        write_markdown(outcomes, config, markdown)
    verdicts = {c.id: ruling.verdict for each in outcomes for c, ruling in each.rulings.items()}
    for claim_id in sorted(verdicts, key=in_reading_order):
        click.echo(f"{claim_id:<16}{verdicts[claim_id]}")
    if config.reused:
        click.echo(f"\nTrials read from an earlier run: {config.reused:,}")
    say()
    say_path("The page is", page)
