class Screen:
    @classmethod
    def if_worthwhile(cls, *_: object) -> None:
        return None
