from support import real_data
from support.example_runs import percentages, run_example


def test_held_out_digits_are_recognised():
    output = run_example("mnist", real_data("mnist")).stdout
    assert "trained on 8000 digits for 1500 steps, 18 epochs" in output
    assert percentages(output)["accuracy on 2000 held-out digits"] >= 90


def test_a_missing_folder_is_one_clear_message(tmp_path):
    result = run_example("mnist", tmp_path / "absent", status=1)
    assert "absent" in result.stderr
    assert "Traceback" not in result.stderr
