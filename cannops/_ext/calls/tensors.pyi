from typing import Any, final

@final
class Request: ...

@final
class Torch:
    def __init__(self, torch: Any) -> None: ...
