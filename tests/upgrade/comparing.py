def differences(released, current, path=""):
    """What has been changed or lost in a JSON value. A new key is no difference."""
    if isinstance(released, dict) and isinstance(current, dict):
        lost = [f"{path}/{key} is lost" for key in released if key not in current]
        pairs = {key: (value, current[key]) for key, value in released.items() if key in current}
    elif isinstance(released, list) and isinstance(current, list) and len(released) == len(current):
        lost, pairs = [], dict(enumerate(zip(released, current, strict=True)))
    else:
        is_same = released == current and isinstance(released, bool) == isinstance(current, bool)
        return [] if is_same else [f"{path} was {released!r:.300}, and is {current!r:.300}"]
    return lost + [found for key, pair in pairs.items() for found in differences(*pair, f"{path}/{key}")]
