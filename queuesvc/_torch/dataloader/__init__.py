"""`DataLoader`: torch's sampler in the program, and the rest of its work in the workers of a private daemon.

A `collate_fn` and `__getitems__` need a whole batch in one place, so the unit of work is a task of whole batches. A
task and its result lie in a shared file, and the task's number is one row of an input queue. The daemon schedules
the rows, replaces workers that die and has their rows done again, as it does for any Python source.

The modules that every worker loads (`worker`, `batch_maker`, `task_file` and `failure`) do not import torch: a
dataset that is translated whole never needs it.
"""
