"""The vocabulary of the personas. Any edit changes every persona, and so needs a new task version."""


def _parse_list(text: str) -> tuple[str, ...]:
    """Split comma-separated `text`, collapsing the whitespace in each item."""
    return tuple(" ".join(item.split()) for item in text.split(","))


FIRST_NAMES = _parse_list("""
    Ada, Aiko, Amara, Anders, Anika, Arjun, Bea, Bruno, Carmen, Chen, Clara, Dario, Deepa, Diego, Edith,
    Elias, Emeka, Esme, Farah, Felix, Freya, Goran, Greta, Hana, Hugo, Idris, Imani, Ines, Ivan, Jonas,
    Jun, Kaito, Kofi, Lara, Leila, Lucas, Malik, Marta, Mateo, Mei, Milo, Nadia, Nico, Noor, Olga, Omar,
    Oscar, Paula, Pedro, Priya, Quinn, Rafael, Rosa, Ruben, Sana, Silas, Sofia, Tariq, Tessa, Uma, Vera,
    Wanda, Yusuf, Zara""")
SURNAME_STARTS = _parse_list("""
    Ald, Bram, Brin, Cal, Corv, Dray, Dun, Elm, Fal, Fen, Gar, Glen, Hask, Holl, Isk, Jor, Kel, Lorn, Mar,
    Mord, Nor, Osk, Pell, Quar, Rav, Sel, Stor, Tarn, Thal, Ulv, Vask, Wen, Yar, Zel""")
SURNAME_ENDS = _parse_list("""
    abeck, acombe, adale, afield, agate, aholt, amere, aquist, aridge, avane, ebrook, ecroft, ehurst,
    emont, enwick, estead, iford, imoor, ishaw, ithorn, obury, ondal, ovant, oworth""")
THINGS = _parse_list("""
    acorn, amber, anchor, apple, arrow, aspen, badge, bamboo, barley, basket, beacon, bell, berry, birch,
    blade, bloom, bolt, boulder, bread, brick, bridge, bronze, brush, button, cabin, cactus, camel,
    candle, canyon, carbon, castle, cedar, chalk, cherry, cliff, cloud, clover, cobalt, comet, copper,
    coral, cotton, crane, creek, crown, daisy, delta, desert, dove, dragon, drum, eagle, ember, falcon,
    feather, fern, flame, flint, forest, fossil, fox, frost, garden, ginger, glacier, globe, granite,
    grape, harbor, hawk, hazel, honey, horse, island, ivory, jade, jungle, kettle, kite, ladder, lake,
    lantern, lemon, lily, lion, lotus, magnet, mango, maple, marble, meadow, mint, mirror, moon, moss,
    needle, oak, ocean, olive, onion, orbit, otter, owl, panda, paper, peach, pearl, pepper, piano, pine,
    planet, plum, pond, quartz, rabbit, raven, river, robin, rocket, saddle, salmon, silver, spruce,
    stone, tiger, violet, walnut, willow""")
OCCUPATIONS = _parse_list("nurse, teacher, pilot, chef, architect, engineer, lawyer, farmer, editor, dentist")
PLANS = _parse_list("basic, family, premium, student, business")
ROADS = _parse_list("Street, Road, Lane, Avenue")
TOWNS = _parse_list("Northwold, Eastmarsh, Southmere, Westhollow, Highfen, Lowbarrow, Oldmoor, Newhithe")
NATIONALITIES = _parse_list("""
    American, Brazilian, Canadian, Chilean, Dutch, Egyptian, French, German, Indian, Irish, Italian,
    Japanese, Kenyan, Korean, Mexican, Nigerian, Polish, Spanish, Swedish, Turkish""")
DEGREES = _parse_list("BA, BSc, MA, MSc, PhD")
SUBJECTS = _parse_list("""
    Biology, Chemistry, Economics, Geography, History, Law, Linguistics, Mathematics, Music, Philosophy,
    Physics, Sociology""")
STANCES = _parse_list("liberal, conservative, centrist, socialist, libertarian, progressive, nationalist")
STATUSES = _parse_list("party member, registered voter, campaign donor, local councillor, union organiser")
CAUSES = _parse_list("""
    rent control, carbon taxes, free trade, school vouchers, nuclear power, term limits, open borders,
    basic income""")
