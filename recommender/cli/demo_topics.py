"""Hold the words from which the demo's stories are made."""

from typing import NamedTuple


class Topic(NamedTuple):
    """A topic has a story for each headline. The service is told its category, and must find the rest in the words."""

    category: str
    hue: int  # of its pictures
    headlines: list[str]
    sentences: list[str]  # of which each story's text has a few


TOPICS = {
    "cycling": Topic(
        category="sports",
        hue=145,
        headlines=[
            "The hill that decides every cycle race",
            "Breakaway holds on by three seconds",
            "A first yellow jersey at thirty-five",
            "Crosswinds split the peloton",
            "Cobbles, mud and eleven punctures",
            "Hour record falls at the velodrome",
            "What a rider eats on a mountain stage",
            "Gravel bikes take to the forest roads",
            "Time trial comes down to the last bend",
            "The mechanic who keeps a team on its bikes",
            "Sprint finish needs a photograph",
            "Two hundred kilometres on a tandem",
            "Why cyclists are fitting wider tyres",
            "Summit finish shakes up the tour",
        ],
        sentences=[
            "The riders were on their bikes by dawn.",
            "The peloton rode hard to the foot of the climb.",
            "Cycling fans lined the road to cheer the riders.",
            "A lighter bike saves seconds on every climb.",
            "Few cyclists can pedal at that pace for a whole stage.",
            "The peloton has another stage to ride tomorrow.",
        ],
    ),
    "football": Topic(
        category="sports",
        hue=95,
        headlines=[
            "Late header settles the cup final",
            "A teenager in goal, and a clean sheet",
            "Derby ends level after six goals",
            "The coach who never raises her voice",
            "Penalty in stoppage time saves the season",
            "Village club draws the champions",
            "Striker returns with a hat-trick",
            "A new stand for the old football ground",
            "Offside by a bootlace",
        ],
        sentences=[
            "The match was goalless at half-time.",
            "The club needs goals to stay in the league.",
            "Football supporters filled the stadium before kick-off.",
            "The goalkeeper kept the club in the match.",
            "The striker is the league's top scorer.",
            "The referee had a busy football match.",
        ],
    ),
    "city": Topic(
        category="news",
        hue=215,
        headlines=[
            "Harbour bridge reopens a month early",
            "Night buses return to the east side",
            "Council votes to plant 10,000 trees",
            "The river is clean enough to swim in",
            "Libraries will open on Sundays",
            "Storm leaves the coast road under sand",
            "A new school for the old tram depot",
            "Turnout rises in the city election",
            "The town hall clock strikes again",
        ],
        sentences=[
            "The council debated the plan at the town hall.",
            "Residents have petitioned the mayor for years.",
            "The city will pay from next year's budget.",
            "The mayor called it good news for the city.",
            "Councillors will hear from residents next week.",
            "A public meeting of the council follows.",
        ],
    ),
    "arts": Topic(
        category="arts",
        hue=290,
        headlines=[
            "Lost sketches go on show at last",
            "A string quartet in a swimming pool",
            "The first novel that everyone is lending",
            "Open-air cinema announces its summer",
            "Inside the puppet makers' workshop",
            "Murals brighten the railway arches",
            "The choir that takes all comers",
            "A night at the museum of small things",
            "Dancers take over the fish market",
            "Forty years of one photographer's street",
        ],
        sentences=[
            "The artists spent a year preparing the show.",
            "Critics call it the highlight of the festival.",
            "Audiences have queued outside the gallery.",
            "The festival gives young artists an audience.",
            "Tickets for the show go on sale at the gallery.",
            "The critics gave it five stars.",
        ],
    ),
    "business": Topic(
        category="business",
        hue=190,
        headlines=[
            "Shipyard wins an order for electric ferries",
            "Interest rates hold for a third month",
            "What a four-day week did for one factory",
            "Market traders go into wholesale",
            "Bicycle maker doubles its exports",
            "Corner shops are making a comeback",
            "The port has its busiest quarter",
            "Apprentices are in demand again",
        ],
        sentences=[
            "Investors expect profits to grow.",
            "The firm plans to hire as orders rise.",
            "Economists say that demand is lifting the market.",
            "Sales and profits beat the firm's forecast.",
            "Employers and investors are watching costs.",
            "Economists forecast slower sales.",
        ],
    ),
    "cooking": Topic(
        category="cooking",
        hue=25,
        headlines=[
            "Rye bread for impatient bakers",
            "Five suppers from one tin of beans",
            "The secret of a crisp potato",
            "Plum cake, before the season ends",
            "A noodle soup for cold evenings",
            "How to pickle almost anything",
            "Dumplings, folded three ways",
            "What to do with too many tomatoes",
            "A curry that improves overnight",
            "Pancakes without a recipe",
            "In praise of the humble leek",
            "Lemon tart for a crowd",
        ],
        sentences=[
            "The recipe needs butter, salt and a hot oven.",
            "Stir gently, taste, and serve warm.",
            "Most of the ingredients are in your kitchen already.",
            "Cook it slowly for a deeper flavour.",
            "The recipe serves four, with simple ingredients.",
            "Let it rest in the oven, then taste for salt.",
        ],
    ),
    "homes": Topic(
        category="real estate",
        hue=345,
        headlines=[
            "A lighthouse is for sale, stairs included",
            "Rents level off in the old town",
            "Living well in thirty square metres",
            "Warehouse flats draw long queues",
            "What a garden adds to the price",
            "The street that built its own houses",
            "Houseboats run out of moorings",
            "Old offices become new homes",
        ],
        sentences=[
            "Estate agents say that buyers outnumber homes.",
            "House prices have outrun rents in the district.",
            "A mortgage on the property takes a large deposit.",
            "Tenants and buyers want a second bedroom.",
            "The property needs work, the agents admit.",
            "Cheaper mortgages have pushed up house prices.",
        ],
    ),
}
