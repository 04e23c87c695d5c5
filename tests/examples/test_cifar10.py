from support import real_data
from support.example_runs import percentages, run_example


def test_the_averaged_weights_classify_the_test_batch():
    output = run_example("cifar10", real_data("cifar10"), "--steps", 400).stdout
    assert percentages(output)["accuracy on 1000 test images with the averaged weights"] >= 35
