import errno
import os

import pytest

from queuesvc._base.errors import ConfigError


def test_unreadable_data_names_the_user_and_the_way_out(opener, root, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as patch, pytest.raises(ConfigError, match=r"denied for user 10001\b.*RUN_AS"):
        patch.setattr(os, "geteuid", lambda: 10001)
        patch.setattr(os, "scandir", refuse)
        opener(root)
