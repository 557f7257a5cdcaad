from bench.soak import run_soak


def test_faults_and_kills_change_no_row_and_no_score(dataset, tmp_path):
    folders = [tmp_path / "clean", tmp_path / "soaked"]
    for folder in folders:
        folder.mkdir()
    soaked = run_soak(dataset, 8, 5, *folders)
    assert soaked.kills > 0
    assert soaked.faults > 0
    assert soaked.rows == 40
    assert soaked.same_rows
    assert soaked.same_scores
    assert soaked.nothing_unstored
