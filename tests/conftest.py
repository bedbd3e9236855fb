import pytest
import support


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_labels():
    """The corpora's own label files, which the repository does not carry."""
    folder = support.ROOT.parent / "shared" / "labels"
    if not folder.is_dir():
        pytest.skip(f"the corpora's label files are not in {folder}")
    return folder


@pytest.fixture(scope="session")
def tone_corpus(tmp_path_factory):
    """Dumped sets of tones: train, train_weak, train_unlabelled, dev and test. Only read it."""
    return support.write_corpus(tmp_path_factory.mktemp("tones"))


@pytest.fixture(scope="session")
def tone_model(tone_corpus, tmp_path_factory):
    """An exported model that has learned the tones."""
    exp = tmp_path_factory.mktemp("exp")
    support.train(
        tone_corpus,
        exp,
        max_steps=250,
        filter_gain=0.3,
        batch=["train=8"],
        shift_seconds=1,
        decay_from=0.5,
        lr=3e-3,
        encoder_lr=3e-3,
    )
    return support.export(tone_corpus, exp, graph="true")
